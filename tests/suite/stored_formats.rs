//! What version 0.1 stored still opens. Its binary wrote the files in `fixtures/0.1`.

use crate::prelude::*;

fn restore(w: &World) {
    let pairs = |table: &'static str| table.lines().map(|line| line.split_once('\t').unwrap());
    match w.kind {
        Kind::Local => {
            for (name, text) in pairs(include_str!("fixtures/0.1/local.tsv")) {
                w.write(&format!("locks/{name}"), text);
            }
            w.script("chmod +t locks/*").clean();
        }
        Kind::Redis => {
            for (key, text) in pairs(include_str!("fixtures/0.1/redis.tsv")) {
                w.ask(&format!("SET {} {}", quote(key), quote(text)));
            }
        }
        Kind::Postgres => drop(w.ask(include_str!("fixtures/0.1/postgres.sql"))),
    }
}

on_every_store! {
    fn the_records_of_version_0_1_are_honoured_and_extended(w = World::new) {
        restore(&w);
        assert_eq!(w.history("report").iter().map(|run| run["id"].clone()).collect::<Vec<_>>(), ["v2", "v1"]);
        w.run("check --key report --max-age 3650days").exits(0);
        w.run("-k report --once v3 -- true").clean();
        for (key, id) in [("report", "v1"), ("report", "v2"), ("a b}%é", "it's é"), (&"é".repeat(400), "v1")] {
            w.run(&format!("-k {} --once {} -- false", quote(key), quote(id))).says(0, &["skipped", "on web1"]);
        }
        assert_eq!(w.history("report").len(), 3);
        w.run("-k api --rate 1/3650days -- true").says(75, &["used up"]);
    }
}
