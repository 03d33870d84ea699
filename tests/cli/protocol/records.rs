use std::fs;
use std::os::unix::fs::PermissionsExt;

use tokenstile::budget::protocol::record::{HEADINGS, Record};

use super::{RECORD, Ship};
use crate::support::Sandbox;

fn styled(heading: impl Fn(&str) -> String) -> String {
    HEADINGS.map(|name| format!("{}\n\nabout {}\n", heading(name), name.len())).join("\n")
}

#[test]
fn headings_read_the_same_in_any_case_style_or_line_end() {
    let styles: [fn(&str) -> String; 9] = [
        |name| format!("## `{name}`"),
        |name| format!("## {name}"),
        |name| format!("# {} #", name.to_uppercase()),
        |name| format!("### 3. {}:", name.to_lowercase()),
        |name| format!("**{name}**"),
        |name| format!("- **{name}:**"),
        |name| format!("1. {name}"),
        |name| format!("* {name}"),
        |name| format!("{name}\n-----"),
    ];
    for text in styles
        .map(styled)
        .into_iter()
        .flat_map(|text| [format!("\u{feff}{}", text.replace('\n', "\r\n")), text])
    {
        let sections = Record { path: RECORD.into(), text: text.clone() }.sections().unwrap();
        assert_eq!(sections, HEADINGS.map(|name| format!("about {}", name.len())), "{text}");
    }
}

#[test]
fn words_after_a_heading_begin_its_section() {
    for (heading, words) in [("## {} (final)", "(final)"), ("- **{}** - done", "done")] {
        let text = HEADINGS.map(|name| heading.replace("{}", name)).join("\n");
        assert_eq!(Record { path: RECORD.into(), text }.sections().unwrap(), [words; 6]);
    }
}

#[test]
fn a_line_that_only_looks_like_a_heading_stays_in_its_section() {
    let decisions = "- Checks: may be skipped\n### Checks: so may these\n```\n## Reviews\n```\nRelease notes are approved";
    let text = styled(|name| format!("## {name}")).replace("about 9", decisions);
    assert_eq!(Record { path: RECORD.into(), text }.sections().unwrap()[1], decisions);
}

#[test]
fn only_our_block_changes_in_the_users_file() {
    let ship = Ship::on(Sandbox::new());
    let text = format!("\u{feff}{}", styled(|name| format!("## {name}")).replace('\n', "\r\n"));
    let target = ship.sandbox.write("my notes/real.md", &text);
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&target, ship.record()).unwrap();
    ship.run("start --token-cap 25M --reading 0").ok();
    fs::write(&target, fs::read_to_string(&target).unwrap() + "A later note.").unwrap();
    ship.run("check --next 5 --reading 700").ok();
    let saved = fs::read_to_string(&target).unwrap();
    assert!(
        saved.starts_with(&text)
            && saved.ends_with("```\r\nA later note.")
            && saved.contains("\r\nused=700\r\n"),
        "{saved}"
    );
    assert!(ship.record().is_symlink() && target.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
}

#[test]
fn a_handoff_names_the_headings_that_are_missing() {
    let ship = Ship::on(Sandbox::new());
    ship.sandbox.write("my notes/ship record.md", "## Release\n## Checks\n");
    ship.run("start --reading 0").ok();
    ship.run("handoff --from 12 --to 22")
        .is(2, "has no heading for Decisions, Reviews, Documentation, Next steps");
}

#[test]
fn a_record_that_was_moved_keeps_its_run_and_starts_at_once_make_one() {
    let ship = Ship::on(Sandbox::new());
    let start = "tokenstile start --token-cap 25M --reading 0 --record a.md";
    let runs = ship.shell(&format!("for n in 1 2 3 4 5 6; do {start} & done | grep ^RUN: | sort -u")).ok();
    assert_eq!(runs.text.lines().count(), 1, "{}", runs.text);
    let moved =
        ship.shell("mv a.md b.md && tokenstile start --record b.md --reading 9M").is(0, "used=9000000 ");
    assert_eq!(moved.line("RUN"), runs.line("RUN"));
}
