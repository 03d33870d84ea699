//! The Markdown tables of `docs/fleet.md`.

use crate::model::Purpose;
use crate::outcome::Outcome;

const BASELINES: [&str; 2] = ["1m", "400k"];
const UPKEEP: [Purpose; 4] = [Purpose::Notes, Purpose::ColdStart, Purpose::Flag, Purpose::Compaction];

type Row<'a, T> = (&'a str, &'a dyn Fn(T) -> String);

pub fn print(outcomes: &[Outcome]) {
    let find = |arm: &str| outcomes.iter().find(|outcome| outcome.arm == arm);
    figures(outcomes);
    let baselines: Vec<_> = BASELINES.into_iter().filter_map(find).collect();
    let judged =
        outcomes.iter().filter(|it| ["standard", "lean"].contains(&&*it.arm) || it.arm.starts_with("try-"));
    let pairs: Vec<_> =
        judged.flat_map(|arm| baselines.iter().map(move |baseline| (arm, *baseline))).collect();
    bars(&pairs);
    if let (Some(standard), Some(seats)) = (find("standard"), find("seats")) {
        shares(&baselines, seats, standard);
    }
    if let (Some(filters), Some(baseline)) = (find("filters"), find("400k")) {
        let whole = baseline.all().tokens();
        println!(
            "\nAlone, against `400k`, the notice filter takes {} off all tokens and the wait guard {}.",
            percent((baseline.lead().tokens() - filters.lead().tokens()) / whole),
            percent((baseline.workers().tokens() - filters.workers().tokens()) / whole),
        );
    }
}

fn figures(outcomes: &[Outcome]) {
    let columns: Vec<_> = outcomes.iter().map(|outcome| (format!("`{}`", outcome.arm), outcome)).collect();
    table(
        &columns,
        &[
            ("All context tokens", &|it| millions(it.all().tokens())),
            ("The lead's", &|it| millions(it.lead().tokens())),
            ("The workers'", &|it| millions(it.workers().tokens())),
            ("The lead's median context", &|it| thousands(it.lead().median())),
            ("Workers' tokens above 400K", &|it| percent(it.workers().share_in_large_calls())),
            ("Tokens spent waiting", &|it| percent(it.all().share_for(&[Purpose::Waiting]))),
            ("Tokens spent on restarts, flags and compactions", &|it| percent(it.all().share_for(&UPKEEP))),
            ("Restarts", &|it| it.count(|counts| counts.restarts).to_string()),
            ("Compactions", &|it| it.count(|counts| counts.compactions).to_string()),
            ("Sleeps run / refused / moved to the background", &|it| {
                let (run, refused) = (it.count(|n| n.foreground_sleeps), it.count(|n| n.refused_sleeps));
                format!("{run} / {refused} / {}", it.count(|n| n.detached_loops))
            }),
            ("Notices read / dropped as repeats", &|it| {
                format!("{} / {}", it.notices_read, it.repeats_dropped)
            }),
            ("Workers' turns completed", &|it| it.count(|counts| counts.parts_done).to_string()),
            ("Requests, lead / workers", &|it| format!("{} / {}", it.lead().calls(), it.workers().calls())),
            ("Unweighted bill", &|it| millions(it.all().unweighted())),
        ],
    );
}

fn bars(pairs: &[(&Outcome, &Outcome)]) {
    let heading = |(arm, baseline): (&Outcome, &Outcome)| format!("`{}` against `{}`", arm.arm, baseline.arm);
    let columns: Vec<_> = pairs.iter().map(|pair| (heading(*pair), *pair)).collect();
    let judged = |figure: String, met: bool| if met { figure } else { format!("**{figure}, missed**") };
    let down = |after: f64, before: f64, bar: f64| {
        judged(percent(1.0 - after / before), after <= before * (1.0 - bar))
    };
    table(
        &columns,
        &[
            ("The lead's tokens down 60%", &|(it, base)| down(it.lead().tokens(), base.lead().tokens(), 0.6)),
            ("The lead's median at most 250K", &|(it, _)| {
                judged(thousands(it.lead().median()), it.lead().median() <= 250_000)
            }),
            ("All tokens down 50%", &|(it, base)| down(it.all().tokens(), base.all().tokens(), 0.5)),
            ("Workers' tokens above 400K under 10%", &|(it, _)| {
                let share = it.workers().share_in_large_calls();
                judged(percent(share), share < 0.1)
            }),
            ("No foreground sleeps", &|(it, _)| {
                let sleeps = it.count(|counts| counts.foreground_sleeps);
                judged(sleeps.to_string(), sleeps == 0)
            }),
            ("No more urgent notices late", &|(it, base)| {
                judged(
                    format!("{} against {}", it.urgent_late, base.urgent_late),
                    it.urgent_late <= base.urgent_late,
                )
            }),
            ("Unweighted: the lead's tokens down", &|(it, base)| {
                percent(1.0 - it.lead().unweighted() / base.lead().unweighted())
            }),
            ("Unweighted: all tokens down", &|(it, base)| {
                percent(1.0 - it.all().unweighted() / base.all().unweighted())
            }),
        ],
    );
}

/// Only the lead gets routine notices and only workers wait, so one arm without both tells them apart.
fn shares(baselines: &[&Outcome], seats: &Outcome, standard: &Outcome) {
    let columns: Vec<_> = baselines
        .iter()
        .map(|it| (format!("Share of the saving against `{}`", it.arm), it.all().tokens()))
        .collect();
    let share = |saved: f64, before: f64| {
        format!("{} ({})", percent(saved / (before - standard.all().tokens())), millions(saved))
    };
    table(
        &columns,
        &[
            ("Seat budgets", &|before| share(before - seats.all().tokens(), before)),
            ("Notice filter", &|before| share(seats.lead().tokens() - standard.lead().tokens(), before)),
            ("Wait guard", &|before| share(seats.workers().tokens() - standard.workers().tokens(), before)),
        ],
    );
}

fn table<T: Copy>(columns: &[(String, T)], rows: &[Row<T>]) {
    if columns.is_empty() {
        return;
    }
    let line = |label: &str, cells: Vec<String>| println!("| {label} | {} |", cells.join(" | "));
    println!();
    line("", columns.iter().map(|(heading, _)| heading.clone()).collect());
    println!("|---{}|", "|--:".repeat(columns.len()));
    for (label, cell) in rows {
        line(label, columns.iter().map(|(_, column)| cell(*column)).collect());
    }
}

fn millions(tokens: f64) -> String {
    format!("{:.0}M", tokens / 1e6)
}

fn thousands(tokens: u64) -> String {
    format!("{:.0}K", tokens as f64 / 1e3)
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}
