//! OTF2 archives, as `otf2-print` reads them.

use std::path::Path;
use std::process::Command;

use super::{cut_short, export, having, job, pipeline, rows, sorted, times};
use crate::support::Outcome;
use crate::support::nsys::Export;

fn print(anchor: &Path) -> String {
    let outcome = Outcome::of(Command::new("otf2-print").args(["-Werror", "--show-all"]).arg(anchor));
    assert_eq!(outcome.stderr, "");
    outcome.text()
}

fn records<'a>(text: &'a str, kind: &str) -> Vec<&'a str> {
    text.lines().filter(|line| line.split_whitespace().next() == Some(kind)).collect()
}

fn time(record: &str) -> i64 {
    record.split_whitespace().nth(2).unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs the feature otf2 and otf2-print"]
fn a_profile_keeps_its_times_and_doubts() {
    let job = job();
    let profile = Export::of(&job);
    let anchor = profile.folder.path().join("job.v2.otf2");
    export(&profile.path, "otf2", &anchor, &[]).text();
    let text = print(&anchor);
    for (kind, end) in [("ENTER", 1), ("LEAVE", 2)] {
        assert_eq!(
            sorted(records(&text, kind).into_iter().map(time)),
            sorted(times(&job, 1001).iter().map(|kernel| kernel[end]))
        );
    }
    assert_eq!([records(&text, "LOCATION_GROUP").len(), records(&text, "LOCATION").len()], [4, 10]);
    let ends = records(&text, "MPI_COLLECTIVE_END");
    assert_eq!(ends.len(), 4 * 40);
    assert!(ends.iter().all(|end| end.contains("ALLREDUCE") && end.contains("ranks 0-3 (inferred)")), "{}", ends[0]);
    assert_eq!(records(&text, "ENTER").iter().filter(|record| record.contains("(unmatched)")).count(), 1);
    assert!(text.contains("warning: 1 of 161 communication events"));
}

#[test]
#[ignore = "needs the feature otf2 and otf2-print"]
fn sends_meet_their_receives_in_any_period_and_when_a_rank_stops_early() {
    let (folder, run) = pipeline(3);
    cut_short(&run, 1);
    let (archive, table) = (folder.path().join("archive"), folder.path().join("events.csv"));
    export(&run, "csv", &table, &[]).text();
    let end = rows(&table).iter().map(|row| row.int("end_ns")).max().unwrap();
    for flags in [&[][..], &["--from", &format!("{}ns", end / 5), "--to", &format!("{}ns", end / 2)]] {
        export(&run, "otf2", &archive, flags).text();
        export(&run, "csv", &table, flags).text();
        let (text, events) = (print(&archive.join("traces.otf2")), rows(&table));
        let entries = records(&text, "ENTER");
        assert_eq!(entries.len(), events.len());
        assert_eq!(
            entries.iter().filter(|record| record.contains("(unmatched)")).count(),
            having(&events, "matched", "false").len()
        );

        // The peer's place among the pair, and what both ends must agree on.
        let messages = |kind: &str, peer: &str| {
            sorted(
                records(&text, kind)
                    .into_iter()
                    .map(|record| (record.split_once("Communicator").unwrap().1, record.contains(peer))),
            )
        };
        let sends = messages("MPI_SEND", "Receiver: 1 ");
        assert_eq!(sends, messages("MPI_RECV", "Sender: 0 "));
        let matched_sends = having(&events, "op", "send").into_iter().filter(|row| row.text("matched") == "true");
        assert_eq!(sends.len(), matched_sends.count());
        assert!(sends.iter().any(|send| send.1) && sends.iter().any(|send| !send.1));
    }
}
