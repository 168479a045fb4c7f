//! Events, narration and syslog.

use crate::prelude::*;
use serde_json::Value;

fn events(w: &World) -> Vec<Value> {
    w.read("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

on_every_store! {
    fn events_tell_a_commands_own_75_from_busy(w = World::new) {
        w.run("-k a --events events -c 'exit 75'").exits(75);
        let _holder = w.hold("-k a", "first");
        w.run("-k a --events events -- true").exits(75);
        let summary = |event: &Value| {
            assert!(event["key"] == "a" && event["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{event}");
            event["outcome"].as_str().or(event["event"].as_str()).unwrap().to_owned()
        };
        assert_eq!(events(&w).iter().map(summary).collect::<Vec<_>>(), ["acquired", "started", "released", "finished", "busy"]);
    }

    fn verbose_narrates_on_stderr(w = World::new) {
        let run = w.run("-v -k a -- echo out").exits(0);
        assert_eq!(run.stdout, "out\n");
        assert!(["acquired", "started", "released", "status 0"].iter().zip(run.stderr.lines()).filter(|(word, line)| line.contains(**word)).count() == 4, "{run:?}");
    }
}

#[test]
fn an_events_file_that_cannot_be_written_costs_one_warning() {
    let w = World::new(Kind::Local);
    w.script("mkfifo unread").clean();
    for file in ["/dev/full", "no/such/directory", "unread"] {
        w.run(&format!("-k a --events {file} -c 'exit 3'"))
            .says(3, &["cannot write the events file", file]);
    }
}

#[test]
fn a_closed_stdout_or_stderr_changes_no_exit_code() {
    let w = World::new(Kind::Local);
    let _holder = w.hold("-k a", "first");
    let closed_pipe = "rm -f pipe; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-;";
    for (arguments, code) in [
        ("status", 0),
        ("status -k a", 75),
        ("doctor", 0),
        ("--help", 0),
        ("completions zsh", 0),
        ("-k a -- true", 75),
        ("-v -k b -- true", 0),
    ] {
        w.script(&format!("{closed_pipe} lockrun {arguments} >&4 2>&4")).exits(code);
        w.script(&format!("lockrun {arguments} >&- 2>&-")).exits(code);
    }
}

#[test]
#[ignore = "needs root"]
fn syslog_hears_why_a_job_did_not_run_even_under_quiet() {
    let w = World::new(Kind::Local);
    let daemon = std::os::unix::net::UnixDatagram::bind(w.path("log")).unwrap();
    daemon.set_nonblocking(true).unwrap();
    let _holder = w.hold("-k a", "first");
    let own_dev = "mount -t tmpfs none /dev && ln -s $PWD/log /dev/log";
    w.script(&format!(
        "unshare -m sh -c '{own_dev} && lockrun -k b -- true && lockrun -q -k a -- true'"
    ))
    .exits(75);
    let mut entry = [0; 1000];
    let length = daemon.recv(&mut entry).unwrap();
    let entry = String::from_utf8_lossy(&entry[..length]);
    assert!(
        entry.starts_with("<13>lockrun[") && entry.contains("]: a: busy: held by hold"),
        "{entry}"
    );
}

#[test]
fn stop_on_a_terminal_says_what_it_waits_for() {
    let w = World::new(Kind::Local);
    let holder = w.start_until("-k a --grace 60 -c \"trap '' TERM; exec hold job\"", "job.pid");
    let mut terminal = crate::support::terminal::Terminal::open(&w);
    terminal.press("lockrun stop a; echo code $?\n");
    terminal.expect(&format!("waited 1s for pid {} on ", holder.pid()));
    w.finish_job("job");
    terminal.expect("code 0");
}
