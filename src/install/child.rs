//! Running another program to its end, with a limit, so that a hung one cannot hang `doctor`.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::text::{clip, printable};

const LIMIT: Duration = Duration::from_secs(60);

/// What the program printed. If it fails, the error quotes it.
pub fn output(command: &mut Command, input: &str) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let shown = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    // Files rather than pipes, which something that the program left running could hold open.
    let (mut stdin, stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot run `{shown}`"))?;
    let started = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() < LIMIT => std::thread::sleep(Duration::from_millis(2)),
            None => {
                child.kill().and_then(|()| child.wait())?;
                bail!("`{shown}` did not end within {} s", LIMIT.as_secs());
            }
        }
    };
    let (stdout, stderr) = (contents(stdout)?, contents(stderr)?);
    let said = printable(&clip(format!("{stderr}\n{stdout}").trim(), 600));
    ensure!(status.success(), "`{shown}` failed ({status}): {said}");
    Ok(stdout)
}

fn contents(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
