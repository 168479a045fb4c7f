//! Help, man pages and completions.

use crate::prelude::*;
use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Turns the headings, terms and descriptions of the reference text into man sections.
fn reference_sections() -> String {
    let mut page = Roff::new();
    for line in lockrun::cli::REFERENCE.lines().filter(|line| !line.is_empty()) {
        match line.len() - line.trim_start().len() {
            0 => page.control("SH", [line.trim_end_matches(':').to_uppercase().as_str()]),
            2 => page.control("TP", []).text([clap_mangen::roff::bold(line.trim())]),
            _ => page.text([roman(line.trim())]),
        };
    }
    page.to_roff()
}

fn man_page(command: &clap::Command, closing: &str) -> String {
    let man = Man::new(command.clone().after_long_help(None))
        .source(format!("lockrun {}", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page).unwrap();
    String::from_utf8(page).unwrap() + closing
}

#[test]
fn the_committed_man_pages_and_completions_are_current() {
    let w = World::new(Kind::Local);
    let mut command = lockrun::cli::Cli::command().disable_help_subcommand(true);
    command.build();
    let mut files = vec![("man/lockrun.1".to_owned(), man_page(&command, &reference_sections()))];
    for subcommand in command.get_subcommands() {
        files.push((
            format!("man/lockrun-{}.1", subcommand.get_name()),
            man_page(subcommand, ".SH \"SEE ALSO\"\n.BR lockrun (1)\n"),
        ));
    }
    for (shell, name) in [("bash", "lockrun.bash"), ("zsh", "_lockrun"), ("fish", "lockrun.fish")] {
        files.push((
            format!("completions/{name}"),
            w.run(&format!("completions {shell}")).clean() + "\n",
        ));
    }
    for (name, content) in files {
        let path = Path::new(ROOT).join(&name);
        if std::env::var_os("LOCKRUN_UPDATE").is_some() {
            std::fs::write(&path, &content).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).is_ok_and(|committed| committed == content),
            "{name} is stale; run LOCKRUN_UPDATE=1 scripts/test manual"
        );
    }
}

#[test]
fn the_man_page_renders_with_codes_variables_and_files() {
    let page = World::new(Kind::Local)
        .script(&format!("groff -man -Tutf8 -P-cbou -ww {}/man/lockrun.1", quote(ROOT)))
        .clean();
    for part in [
        "EXIT STATUS",
        "122",
        "ENVIRONMENT",
        "LOCKRUN_FENCE",
        "FILES",
        "/etc/lockrun/config.toml",
        "EXAMPLES",
    ] {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn the_summary_fits_one_screen_and_names_only_real_options() {
    let w = World::new(Kind::Local);
    let (summary, reference) = (w.run("-h").clean(), w.run("--help").clean());
    assert!(summary.lines().count() < 24 && summary.lines().all(|line| line.len() < 80));
    assert!(summary.find("Examples").unwrap() < summary.find("Usage").unwrap());
    for option in summary.split_whitespace().filter(|word| word.starts_with("--")) {
        assert!(reference.contains(option), "{option}");
    }
    assert!(w.run("stop -h").clean().contains("--force"));
}

#[test]
fn completions_work_in_real_shells() {
    let w = World::new(Kind::Local);
    w.script(&format!("cp {}/completions/* .", quote(ROOT))).clean();
    let mut terminal = crate::support::terminal::Terminal::open(&w);
    // Each shell completes the option and the value, and runs a function that shows them.
    let show = "lockrun() { echo \"got $*\"; }";
    w.write("bashrc", format!(". ./lockrun.bash; {show}; PS1='in bash> '"));
    w.write(
        ".zshrc",
        format!("fpath=($PWD $fpath); autoload compinit; compinit -u -D; {show}; PS1='in zsh> '"),
    );
    for (start, prompt, joint) in
        [("bash --rcfile bashrc\n", "in bash>", ' '), ("zsh -d\n", "in zsh>", '=')]
    {
        terminal.press(start).expect(prompt);
        terminal.press("lockrun --on-l\tret\t\n").expect(&format!("got --on-lost{joint}retry"));
        terminal.expect(prompt);
        terminal.press("lockrun sto\t--fo\t\n").expect("got stop --force");
    }
    let fish = w.script("fish --no-config -c 'source lockrun.fish; complete -C \"lockrun --on-lost ret\"; complete -C \"lockrun stop --fo\"'").clean();
    assert!(fish.starts_with("retry") && fish.contains("\n--force"), "{fish}");
}
