use tokenstile::amount::Tokens;
use tokenstile::budget::protocol::record::{HEADINGS, Record};
use tokenstile::ids::RunId;

use super::fuzz;

const BLOCK: &str = "```gstack-budget\nv=1\nrun=ship-1\ncap=25000000\nused=700\n```\n";

#[test]
fn saving_our_block_changes_nothing_that_the_agent_wrote() {
    let styled = |style: &str| HEADINGS.map(|name| style.replace('@', name)).join("\n");
    let styles =
        ["## @\n\nRun with FAST=1\n", "- **@:** done\n", "@\n---\n```sh\nls\n```\n", "### 3. @ — none\r\n"];
    let texts = styles.map(styled).into_iter();
    let corpus: Vec<Vec<u8>> = texts
        .flat_map(|text| [format!("{text}\n{BLOCK}"), format!("{BLOCK}{text}"), text])
        .map(Vec::from)
        .collect();
    let (file, mut whole) = (tempfile::NamedTempFile::new().unwrap(), 0);
    fuzz("records", 1_500, &corpus, |input, _| {
        let mut record = Record { path: file.path().into(), text: String::from_utf8_lossy(input).into() };
        if let Some(block) = record.block() {
            let _ = (block.get::<RunId>("run"), block.optional::<Tokens>("used"));
        }
        let sections = |record: &Record| record.sections().ok().map(|all| all.map(|it| it.trim().to_owned()));
        let (before, fields) = (sections(&record), [("run", "ship-2".into()), ("used", "900".into())]);
        record.save_block(&fields).unwrap();
        assert_eq!(record.block().unwrap().get::<Tokens>("used").unwrap(), Tokens(900));
        assert_eq!(sections(&record), before);
        let saved = record.text.clone();
        record.save_block(&fields).unwrap();
        assert_eq!(record.text, saved);
        whole += u32::from(before.is_some());
    });
    assert!(whole > 200, "{whole}");
}
