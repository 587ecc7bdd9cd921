//! The source keeps to docs/architecture.md: imports point one way, none go in a circle, and a type's name is its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// As a module's path below `crate`.
type Module = Vec<String>;

/// What every folder may import.
const SHARED: [&str; 10] =
    ["cleanup", "ids", "interrupt", "numbering", "progress", "sets", "stats", "text", "units", "whole"];

/// What else each may.
const LAYERS: [(&str, &[&str]); 20] = [
    ("program", &[]),
    ("workload", &["program"]),
    ("trace", &[]),
    ("import", &["trace"]),
    ("align", &["trace"]),
    ("load", &["trace", "import", "align"]),
    ("analysis", &["trace"]),
    ("energy", &["trace", "import"]),
    ("report", &["program", "workload", "trace", "analysis", "energy", "layouts"]),
    ("results", &["program", "trace"]),
    ("simulate", &["program", "workload", "trace", "results"]),
    ("replay", &["program", "workload", "trace", "analysis", "simulate"]),
    ("layouts", &["program", "workload", "simulate"]),
    ("fabric", &["trace"]),
    ("backend", &["program", "trace"]),
    ("executor", &["program", "trace", "backend"]),
    (
        "proxy",
        &[
            "program", "workload", "trace", "analysis", "energy", "report", "results", "simulate", "fabric", "backend",
            "executor",
        ],
    ),
    ("record", &["trace", "analysis", "energy", "results", "backend", "proxy"]),
    ("distributed", &["import", "backend", "proxy"]),
    ("python", &["load", "trace", "analysis", "report"]),
];

/// One file, without its tests.
#[derive(Default)]
struct Source {
    /// Every path that it names, as written.
    paths: Vec<Vec<String>>,
    types: Vec<String>,
}

fn is_test_only(attributes: &[syn::Attribute]) -> bool {
    let mut conditions = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    conditions.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Source {
    fn add_use(&mut self, mut path: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(path, &step.tree);
            }
            syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.paths.push(path);
            }
            syn::UseTree::Glob(_) => self.paths.push(path),
            syn::UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_use(path.clone(), tree)),
        }
    }
}

impl Visit<'_> for Source {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Mod(module) if is_test_only(&module.attrs) => return,
            syn::Item::Use(used) if !is_test_only(&used.attrs) => self.add_use(Vec::new(), &used.tree),
            syn::Item::Struct(syn::ItemStruct { ident, .. })
            | syn::Item::Enum(syn::ItemEnum { ident, .. })
            | syn::Item::Trait(syn::ItemTrait { ident, .. })
            | syn::Item::Type(syn::ItemType { ident, .. }) => self.types.push(ident.to_string()),
            syn::Item::Macro(call) if call.mac.path.segments.last().is_some_and(|name| name.ident == "ids") => {
                let words = Vec::from_iter(call.mac.tokens.clone().into_iter().map(|token| token.to_string()));
                self.types.extend(words.windows(2).filter(|pair| pair[0] == "struct").map(|pair| pair[1].clone()));
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// `module` is in `file`, and the files of its own modules are in `folder`.
fn read_module(module: Module, file: &Path, folder: &Path, sources: &mut BTreeMap<Module, Source>) {
    let parsed = syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap();
    for item in &parsed.items {
        if let syn::Item::Mod(child) = item
            && child.content.is_none()
            && !is_test_only(&child.attrs)
        {
            let name = child.ident.to_string();
            if child.attrs.iter().any(|attribute| attribute.path().is_ident("path")) {
                // It belongs to another crate too, which has names of its own and can import nothing of ours.
                sources.entry([&module[..], &[name]].concat()).or_default();
                continue;
            }
            let folder = folder.join(&name);
            let file = Some(folder.with_extension("rs")).filter(|file| file.exists()).unwrap_or(folder.join("mod.rs"));
            read_module([&module[..], &[name]].concat(), &file, &folder, sources);
        }
    }
    sources.entry(module).or_default().visit_file(&parsed);
}

fn sources() -> BTreeMap<Module, Source> {
    let mut sources = BTreeMap::new();
    read_module(Module::new(), Path::new("src/lib.rs"), Path::new("src"), &mut sources);
    sources
}

/// Each file, with each other file of ours that it names.
fn imports() -> BTreeSet<(Module, Module)> {
    let sources = sources();
    let mut imports = BTreeSet::new();
    for (from, source) in &sources {
        for path in &source.paths {
            let mut to = from.clone();
            for name in path {
                match name.as_str() {
                    "crate" => to.clear(),
                    "super" => drop(to.pop()),
                    "self" => {}
                    _ if sources.contains_key(&[&to[..], std::slice::from_ref(name)].concat()) => to.push(name.clone()),
                    _ => break,
                }
            }
            imports.extend((to != *from).then(|| (from.clone(), to)));
        }
    }
    assert!(imports.len() > sources.len(), "only {} imports were found", imports.len());
    imports
}

#[test]
fn imports_point_one_way() {
    let mut wrong = Vec::new();
    for (from, to) in imports() {
        let Some(folder) = from.first().map(String::as_str) else { continue };
        let other = to.first().map_or("lib", String::as_str);
        let layer = LAYERS.iter().find(|(name, _)| *name == folder).map_or(&[][..], |(_, allowed)| allowed);
        if folder != "cli" && other != folder && !SHARED.contains(&other) && !layer.contains(&other) {
            wrong.push(format!("{} imports {}", from.join("::"), to.join("::")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_imports_go_in_a_circle() {
    // An import counts in the folder where the two paths part, between two of its files, folders and `mod.rs`.
    let mut edges = BTreeSet::new();
    for (from, to) in imports() {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let entry = |module: &Module| {
            format!("{}/{}", module[..shared].join("/"), module.get(shared).map_or("mod.rs", String::as_str))
        };
        edges.insert((entry(&from), entry(&to)));
    }
    // What remains, once no edge has a loose end, lies on circles or between them.
    loop {
        let (starts, ends): (BTreeSet<String>, BTreeSet<String>) = edges.iter().cloned().unzip();
        if starts == ends {
            break;
        }
        edges.retain(|(from, to)| ends.contains(from) && starts.contains(to));
    }
    assert!(edges.is_empty(), "{:#?}", Vec::from_iter(edges.iter().map(|(from, to)| format!("{from} -> {to}"))));
}

#[test]
fn no_two_types_have_one_name() {
    let mut homes: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (module, source) in sources() {
        for name in source.types {
            homes.entry(name).or_default().insert(module.join("::"));
        }
    }
    assert!(homes.contains_key("TrackId") && homes.contains_key("Timeline"));
    // Each subcommand has its `Args`.
    homes.retain(|name, modules| modules.len() > 1 && name != "Args");
    assert!(homes.is_empty(), "{homes:#?}");
}
