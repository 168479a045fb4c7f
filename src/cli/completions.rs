//! The completion scripts.

use super::args::Cli;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

pub fn script(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut completable(), "lockrun", &mut script);
    // As generated, fish offers nothing while an option still lacks its value.
    String::from_utf8_lossy(&script).replacen("or return\n", "or return 0\n", 1)
}

/// Without COMMAND, which zsh's script would take a subcommand for, and without hidden options.
fn completable() -> Command {
    let whole = Cli::command();
    let options = whole
        .get_arguments()
        .filter(|argument| !argument.is_positional() && !argument.is_hide_set());
    let bare = Command::new("lockrun").version(env!("CARGO_PKG_VERSION")).disable_help_flag(true);
    bare.args(options).subcommands(whole.get_subcommands().cloned())
}
