//! Runs the recipes of `docs/history.md` as they stand there.

use crate::prelude::*;
use crate::recipes::{blocks, runs, stand_in, together};

fn recipe(heading: &str) -> Vec<&'static str> {
    blocks(include_str!("../../docs/history.md"), &format!("Recipe: {heading}"))
}

on_every_store! {
    fn the_check_fails_after_26_hours(w = World::new) {
        let check = || w.script(recipe("an alert")[0]);
        check().exits(2);
        for (hours, code) in [(25, 0), (27, 2)] {
            w.plant_old_success("nightly-report", "v1", Duration::from_secs(hours * 3600));
            check().exits(code);
        }
    }

    fn the_prometheus_rule_fires_after_26_hours(w = World::new) {
        let [_, export, rules] = recipe("an alert")[..] else { panic!("expected three blocks") };
        w.run("-k nightly-report --once v1 -- true").clean();
        w.script(&export.replace("/var/lib/prometheus/node-exporter", ".")).clean();
        let exported = w.read("lockrun.prom");
        let series = exported.lines().find(|line| line.starts_with("lockrun_last_success")).unwrap();
        let series = series.split(' ').next().unwrap();
        w.write("rules.yml", rules);
        // promtool's clock starts at 0, so this success is at that moment.
        w.write("test.yml", format!("
rule_files: [rules.yml]
tests:
- interval: 1m
  input_series: [{{series: '{series}', values: '0+0x1700'}}]
  alert_rule_test:
  - {{eval_time: 25h, alertname: NightlyReportIsLate, exp_alerts: []}}
  - {{eval_time: 27h, alertname: NightlyReportIsLate, exp_alerts: [exp_labels: {{key: nightly-report}}]}}
"));
        w.script("promtool test rules test.yml").exits(0);
    }

    fn billing_starts_at_most_once(w = World::new) {
        let [bill, forget] = recipe("billing")[..] else { panic!("expected two blocks") };
        // A time zone in which it is about noon, so that the day cannot end during the test.
        let bill = format!("TZ=NOON$(($(date -u +%-H) - 12)) {bill}");
        stand_in(&w, "bill.sh", "test -e repaired");
        let hosts = [(); 3].map(|()| w.start_script(&bill));
        let mut codes = hosts.map(|host| host.finish().code);
        codes.sort_unstable();
        assert_eq!((codes, runs(&w, "bill.sh")), ([1, 123, 123], 1));
        w.write("repaired", "");
        w.script(forget).clean();
        together(&w, 3, &bill);
        assert_eq!(runs(&w, "bill.sh"), 2);
    }

    fn a_deploy_can_roll_back(w = World::new) {
        stand_in(&w, "deploy.sh", "echo $1 >>deployed");
        for release in ["v1", "v2", "v1"] {
            together(&w, 3, &format!("RELEASE={release}; {}", recipe("a deploy")[0]));
        }
        assert_eq!(w.read("deployed"), "v1\nv2\nv1");
    }
}
