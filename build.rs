//! Lists the bundle's files, so that the binary carries them and needs no checkout.

use std::fmt::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const FOLDERS: [&str; 4] = [".claude-plugin", "hooks", "plugin", "skill"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut files = Vec::new();
    for folder in FOLDERS.map(Path::new) {
        println!("cargo::rerun-if-changed={}", folder.display());
        collect(folder, &mut files)?;
    }
    files.sort();
    let mut list = String::from("&[\n");
    for path in files {
        let executable = path.metadata()?.permissions().mode() & 0o100 != 0;
        let bytes = format!("include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))");
        writeln!(list, "Embedded {{ path: {path:?}, executable: {executable}, bytes: {bytes} }},")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("bundle.rs"), list + "]")?)
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        match path.is_dir() {
            _ if is_left_out(&path) => {}
            true => collect(&path, files)?,
            false => files.push(path),
        }
    }
    Ok(())
}

/// Type declarations, which nothing loads, and what editors and interpreters leave behind.
fn is_left_out(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path == Path::new(".claude-plugin/types")
        || [".d.ts", "~", ".swp", ".DS_Store", "__pycache__", "node_modules"]
            .iter()
            .any(|end| name.ends_with(end))
}
