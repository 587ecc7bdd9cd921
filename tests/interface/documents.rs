//! The fields of each JSON document, and the columns of each table.

use std::fs;

use serde_json::Value;

use crate::common::Scratch;
use crate::{Names, run_line};

pub fn add_names(names: &mut Names, scratch: &Scratch) {
    let mut summary = scratch.summary("run");
    // Its keys are the flags, which are listed with their commands.
    summary["flags"].as_object_mut().unwrap().clear();
    add_fields(names, "summary", &summary);
    for words in [
        "analyze run",
        "analyze old/v1",
        "analyze old/v1-hang",
        "windows run --reconfig-ms 1",
        "energy old/v1-energy",
        "info run",
        "info old/v2-record",
        "compare run run --fail-above 5",
        "plan hybrid_3d --ranks 8",
        "layouts --model gpt --ranks 2 --cp 2 --simulate 0",
        "models",
    ] {
        add_fields(names, words.split(' ').next().unwrap(), &scratch.json(words));
    }
    for table in ["", "--table windows", "--table node_windows"] {
        run_line(scratch, &format!("skewbench export run --format csv -o tables/ {table}")).succeeded();
    }
    for file in fs::read_dir(scratch.path("tables")).unwrap().map(|entry| entry.unwrap()) {
        let (table, text) = (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap());
        text.lines().next().unwrap().split(',').for_each(|column| names.add(&table, column));
    }
}

/// Each field goes under the object that holds it, with its type. A null tells no type.
fn add_fields(names: &mut Names, place: &str, value: &Value) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| add_fields(names, place, item)),
        Value::Object(fields) => {
            for (name, value) in fields {
                kind(value).inspect(|kind| names.add(place, &format!("{name}:{kind}")));
                add_fields(names, &format!("{place}.{name}"), value);
            }
        }
        _ => {}
    }
}

fn kind(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => None,
        Value::Bool(_) => Some("bool"),
        Value::Number(number) => Some(if number.is_f64() { "real" } else { "int" }),
        Value::String(_) => Some("text"),
        Value::Array(_) => Some("list"),
        Value::Object(_) => Some("object"),
    }
}
