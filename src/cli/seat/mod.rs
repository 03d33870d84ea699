use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

/// `session` narrows the report to one session.
pub(super) fn status(
    _home: &crate::store::Home,
    _session: Option<&crate::ids::SessionId>,
) -> anyhow::Result<super::StatusSection> {
    Ok(super::StatusSection::default())
}
