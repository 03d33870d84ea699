//! The manual against the product.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain(["README.md", "CHANGELOG.md"].map(|name| root().join(name))).collect()
}

fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    for page in pages() {
        for found in link.captures_iter(&read(&page)) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name("").join(&found[1]) };
            assert!(target.exists(), "{page:?} links to {target:?}");
            let Some(wanted) = found.get(2) else { continue };
            let text = read(&target);
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            let is_wanted = |line: &str| anchor(line.trim_start_matches(['#', ' '])) == wanted.as_str();
            assert!(headings.any(is_wanted), "{page:?} links to {}", &found[0]);
        }
    }
}

#[test]
fn every_setting_is_listed() {
    let page = read("docs/settings.md");
    for setting in tokenstile::settings::all() {
        assert!(page.contains(&format!("`{}`", setting.key())), "{}", setting.key());
    }
}

#[test]
fn every_result_code_has_one_entry() {
    let (page, source) = (read("docs/result-codes.md"), read("src/failure.rs"));
    let mut entries: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    entries.sort_unstable();
    entries.dedup();
    for entry in &entries {
        serde_json::from_value::<tokenstile::failure::Code>((*entry).into()).unwrap();
    }
    assert_eq!(entries.len(), Regex::new(r"(?m)^    [A-Z]\w+,$").unwrap().find_iter(&source).count());
}
