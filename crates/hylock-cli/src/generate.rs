//! `hylock generate`: man pages and completions, from the definition of the command line.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use hylock::Error;

const MAN_PAGES: &str = "man/man1";
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/site-functions"),
];

/// Write the man pages, and completions for bash, fish and zsh
#[derive(clap::Args)]
pub struct Arguments {
    /// Where man and the shells look, such as /usr/local/share or ~/.local/share
    folder: PathBuf,
}

pub fn main(Arguments { folder }: Arguments) -> anyhow::Result<ExitCode> {
    let write = || {
        let made = |part| fs::create_dir_all(folder.join(part)).map(|()| folder.join(part));
        let mut command = crate::Arguments::command().disable_help_subcommand(true);
        clap_mangen::generate_to(command.clone(), made(MAN_PAGES)?)?;
        for (shell, part) in COMPLETIONS {
            clap_complete::generate_to(shell, &mut command, "hylock", made(part)?)?;
        }
        std::io::Result::Ok(())
    };
    write().map_err(|error| Error::io(format!("write into {folder:?}"), error))?;
    Ok(ExitCode::SUCCESS)
}
