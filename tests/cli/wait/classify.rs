use tokenstile::clock::Span;
use tokenstile::wait::classify::{Wait, classify, pauses};
use tokenstile::wait::invocations;

/// Each command with its label.
pub fn corpus() -> Vec<(&'static str, String)> {
    let mut commands: Vec<(&str, String)> = Vec::new();
    for group in include_str!("../../fixtures/waits/commands.txt").split("\n== ").skip(1) {
        let (label, lines) = group.split_once('\n').unwrap();
        for line in lines.lines() {
            match line.strip_prefix("  ") {
                Some(more) => commands.last_mut().unwrap().1.extend(["\n", more]),
                None => commands.push((label, line.to_owned())),
            }
        }
    }
    commands
}

#[test]
fn every_command_of_the_corpus_gets_its_label() {
    let corpus = corpus();
    let [look_alikes, missed] =
        ["none", "missed"].map(|name| corpus.iter().filter(|it| it.0 == name).count());
    assert!(missed * 20 <= corpus.len() - look_alikes, "at least 95% of waits are caught");
    assert!(corpus.len() >= 150 && look_alikes * 2 >= corpus.len(), "{look_alikes} of {}", corpus.len());
    let label = |command| match classify(command) {
        Some(Wait::Blind(_)) => "blind",
        Some(Wait::Condition(_)) => "condition",
        Some(Wait::Endless) => "endless",
        None => "none",
    };
    let wrong =
        corpus.iter().filter(|(expected, command)| label(command) != expected.replace("missed", "none"));
    let wrong: Vec<_> = wrong.map(|(expected, it)| format!("{expected}, not {}: {it}", label(it))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn lengths_add_up() {
    let seconds = Span::seconds;
    assert_eq!(classify("sleep 1m 30; sleep 5"), Some(Wait::Blind(seconds(95))));
    assert_eq!(classify("for i in {0..50..10}; do sleep 4; done"), Some(Wait::Blind(seconds(24))));
    assert_eq!(classify("timeout 20 sleep 1h"), Some(Wait::Blind(seconds(20))));
    let bounded = "sleep 1; for i in $(seq 10); do ls x && break; sleep 2; done";
    assert_eq!(classify(bounded), Some(Wait::Condition(Some(seconds(21)))));
    assert_eq!(classify("until ls x; do sleep 1; done"), Some(Wait::Condition(None)));
}

#[test]
fn a_pause_of_any_length_counts_only_in_the_foreground() {
    let commands = ["sleep 0.1; ls", "sleep $T", "tail -f a", "sleep 1 &", "echo sleep 1"];
    assert_eq!(commands.map(pauses), [true, true, true, false, false]);
}

#[test]
fn invocations_are_seen_through_wrappers() {
    let command =
        r#"for n in a b; do X=1 timeout 9 bash -c 'nohup claude -p "fix it" &'; done; ssh far claude"#;
    assert_eq!(invocations(command), [["claude", "-p", "fix it"]]);
    assert_eq!(invocations("echo 'claude -p x'"), [["echo", "claude -p x"]]);
    assert_eq!(invocations("r=$(ls | xargs -n 1 claude -p)"), [vec!["ls"], vec!["claude", "-p"]]);
}

/// Each of these overflows the stack, never returns or panics without its limit.
#[test]
fn commands_past_the_limits_pass() {
    let nest =
        |open: &str, close: &str, depth| format!("{}sleep 30{}", open.repeat(depth), close.repeat(depth));
    let doubling: String = (0..60).map(|n| format!("f{}() {{ f{n}; f{n}; }}; ", n + 1)).collect();
    let commands = [
        nest("( ", " )", 20_000),
        nest("( ", " )", 900),
        nest("{ ", "; }", 900),
        nest("(", "", 60),
        nest("{ ", "; }", 20_000),
        nest("$(", ")", 20_000),
        nest("\"$(", ")\"", 100),
        nest("${a:-", "}", 10_000),
        nest("if ", "; then :; fi", 5_000),
        nest("case a in a) echo esac; ", "\nesac", 60),
        nest("coproc ", "", 10_000),
        nest("nohup ", "", 10_000),
        nest("eval ", "", 10_000),
        format!("[[ {} a ]]; sleep 30", "! ".repeat(30_000)),
        format!("[[ {} a ]]; sleep 30", "a && ".repeat(20_000)),
        format!("a[{}; sleep 30", "b[".repeat(60)),
        format!("f0() {{ sleep 1; }}; {doubling} f60"),
        "sleep 30; cat <<-E$(('' (a=\t".into(),
        "sleep 30 <<''&&$(a )$((".into(),
        "sleep 30 99999999999>x".into(),
        format!("sleep 30; echo {}", "x".repeat(1 << 20)),
    ];
    for command in commands {
        assert!(classify(&command).is_none(), "{command:.60}");
    }
    assert!(classify(&format!("git commit -m \"$(echo '{}')\"; sleep 30", ":( ".repeat(500))).is_some());
    assert!(classify(&format!("a=xx; {} sleep 30", "a=$a$a; ".repeat(100))).is_some());
}

#[test]
fn random_shell_text_returns_and_does_not_panic() {
    let pieces: Vec<_> = "sleep 30~ ~ ~\n~;~&~|~&&~(~)~((~))~{ ~ }~}~$(~${~$((~$[~]~[[ ~ ]]~`~'~\"~\\~$'~$~<<~<<-~<<<~<(~>~\
        2~E~\nE\n~''~<<''~<<E~#~a=~a[~é~\t~!~@(~for i in 1~while ~do ~done~if ~then ~fi~case a in ~;;~esac~f()~f~bash -c ~\
        timeout ~tail -f x~eval ~ssh h ~docker exec ~tokenstile heavy ~--"
        .split('~')
        .collect();
    let mut random = fastrand::Rng::with_seed(6);
    let rounds = std::env::var("TOKENSTILE_TEST_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
    let mut parsed = 0;
    for _ in 0..rounds {
        let text: String = (0..random.usize(1..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let waits = classify(&text).is_some();
        let programs = invocations(&text);
        assert!(programs.iter().all(|words| !words.is_empty()), "{text:?}");
        assert!(!waits || ["sleep", "tail", "while"].iter().any(|word| text.contains(word)), "{text:?}");
        parsed += usize::from(!programs.is_empty());
    }
    assert!(parsed > rounds / 20, "only {parsed} parsed");
}
