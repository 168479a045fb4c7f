//! Runs the recipes of `docs/pipelines.md` as they stand there, each step on a host of its own.

use crate::prelude::*;
use crate::recipes::{snippet_in, stand_in};

/// The lockrun commands of a recipe, in their order.
fn commands(heading: &str) -> Vec<&'static str> {
    let snippet = snippet_in(include_str!("../../docs/pipelines.md"), heading);
    snippet.lines().filter_map(|line| Some(&line[line.find("lockrun ")?..])).collect()
}

fn pipeline(w: &World, heading: &str, variables: impl Fn(u32) -> String, address: &str) {
    let [lock, deploy, unlock] = commands(heading)[..] else { panic!("three jobs") };
    let step = |run, command: &str| {
        format!("export LOCKRUN_OWNER=app/{run} {}; {command}", variables(run))
    };
    stand_in(w, "deploy.sh", "");
    w.on_host("one", &step(1, lock)).exits(0);
    // This pipeline is cancelled once it has the lock, so its lease is short.
    let second = w.start_on_host("other", &step(2, &lock.replace("1h", "2s")));
    eventually("the second pipeline waits", || w.status("staging")["waiters"] == 1);
    w.on_host("two", &step(1, deploy)).clean();
    w.on_host("other", &step(2, deploy)).says(75, &["owner app/1"]);
    w.on_host("three", &step(1, unlock)).clean();
    let waited = second.finish().exits(0).stderr;
    assert!(waited.contains(address), "{waited}");
    w.run("-k staging -w 10 -- true").clean();
    assert_eq!(w.read("deploy.sh.runs"), "ran");
}

on_every_store! {
    #[ignore = "needs root"]
    fn a_github_pipeline_holds_staging_across_three_hosts(w = World::new) {
        let variables = |run| format!("GITHUB_ACTIONS=true GITHUB_SERVER_URL=https://ci.example GITHUB_REPOSITORY=app GITHUB_RUN_ID={run}");
        pipeline(&w, "One lock across a pipeline in GitHub", variables, "https://ci.example/app/actions/runs/1");
    }

    #[ignore = "needs root"]
    fn a_gitlab_pipeline_holds_staging_across_three_hosts(w = World::new) {
        let variables = |run| format!("GITLAB_CI=true CI_JOB_URL=https://ci.example/app/-/jobs/{run}");
        pipeline(&w, "One lock across a pipeline in GitLab", variables, "https://ci.example/app/-/jobs/1");
    }

    #[ignore = "needs root"]
    fn of_five_commits_during_a_deploy_only_the_newest_runs(w = World::new) {
        stand_in(&w, "deploy.sh", "echo $1 >>deployed; hold $1");
        let push = |commit: u32| w.start_on_host(&format!("runner{commit}"), &format!("COMMIT=c{commit}; {}", commands("Deploy only")[0]));
        let running = push(0);
        w.pid("c0");
        let mut waiting: Vec<_> = (1..=5).map(|commit| {
            let run = push(commit);
            eventually("it is in line", || w.status("deploy")["waiting"][0]["label"] == format!("c{commit}"));
            run
        }).collect();
        let newest = waiting.pop().unwrap();
        waiting.into_iter().for_each(|older| drop(older.finish().says(75, &["superseded"])));
        ["c0", "c5"].into_iter().for_each(|commit| w.finish_job(commit));
        all_clean([running, newest]);
        assert_eq!(w.read("deployed"), "c0\nc5");
    }

    #[ignore = "needs root"]
    fn six_hosts_reboot_two_at_a_time(w = World::new) {
        let [before, after] = commands("Reboot two")[..] else { panic!("two units") };
        let unit = |command: &str| command.replace("%H", "$(uname -n)");
        let mut up: Vec<_> = (0..6).map(|host| (host, w.start_on_host(&format!("h{host}"), &unit(before)))).collect();
        for round in 0..3 {
            let mut down = Vec::new();
            eventually("two are down and the rest wait", || {
                down.extend(up.extract_if(.., |(_, run)| !run.is_running()));
                down.len() >= 2 && w.status("reboot")["waiters"] == up.len()
            });
            w.run("-k reboot --slots 2 -w 0.5 -- true").exits(121);
            assert!(up.len() == 4 - 2 * round && up.iter_mut().all(|(_, run)| run.is_running()));
            for (host, run) in down {
                run.finish().exits(0);
                w.on_host(&format!("h{host}"), &unit(after)).clean();
            }
        }
        w.on_host("h0", &unit(after)).exits(122);
    }

    #[ignore = "needs root"]
    fn a_pause_outlives_the_operators_machine(w = World::new) {
        let [pause, resume] = commands("Pause a job")[..] else { panic!("two commands") };
        let nightly = || w.on_host("web", "lockrun --key nightly-report -- true");
        w.on_host("laptop", pause).clean();
        nightly().says(75, &["moving the database", "3h 59m", " left"]);
        w.on_host("desk", resume).clean();
        nightly().clean();
    }

    #[ignore = "needs root"]
    fn workers_share_four_gpus(w = World::new) {
        stand_in(&w, "train.sh", "set -e; mkdir gpu$CUDA_VISIBLE_DEVICES; hold all; rmdir gpu$CUDA_VISIBLE_DEVICES");
        let workers: Vec<_> = (0..8).map(|_| w.start_on_host("big", commands("Share four")[0])).collect();
        eventually("four run and four wait", || w.status("gpu@big")["waiters"] == 4 && w.script("echo gpu*").clean() == "gpu0 gpu1 gpu2 gpu3");
        w.finish_job("all");
        all_clean(workers);
    }

    #[ignore = "needs root"]
    fn another_host_is_never_told_that_a_held_lock_has_ended(w = World::new) {
        let _section = w.start_script("lockrun acquire -k a --pid $$ >draft; mv draft handle; hold section");
        w.pid("section");
        w.on_host("other", "lockrun release $(cat handle)").says(69, &["release it there"]);
        let handle = w.run("acquire -k b --for 1h").clean();
        w.on_host("other", &format!("lockrun release {handle} && lockrun -k b -- true")).clean();
    }
}
