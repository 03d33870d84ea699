//! The time between one request and the next inside the real client, with an instant model.

use crate::support::{Client, Mock, Plugin, Reply, Sandbox};
use crate::timing::Timing;

const STEPS: usize = 40;
const RUNS: usize = 5;

/// Replies take 150 ms, so that the transcript keeps up as it does with a real model.
const REPLY_MS: u64 = 150;

fn gaps(plugin: Plugin, interactive: bool) -> Vec<f64> {
    let mock = Mock::start(|request| match request.step {
        STEPS => Reply::say("Done."),
        step => Reply::new().bash(&format!("echo {step}")).delay_ms(REPLY_MS).tail_ms(0),
    });
    let client = Client::new(&Sandbox::new(), &mock, plugin).env("TOKENSTILE_CAP", "900M");
    if interactive {
        let tui = client.interactive(&[]);
        tui.submit("go");
        mock.wait_for(|call| call.request.step == STEPS);
    } else {
        client.print("go", &[]);
    }
    let gap = |pair: &[crate::support::Call]| {
        (pair[1].request.arrived - pair[0].request.arrived).as_secs_f64() * 1e3
    };
    mock.turns().windows(2).skip(2).map(|pair| gap(pair) - REPLY_MS as f64).collect()
}

pub fn report() {
    println!("\n| Client | A bare step | Added by hooks alone | Added with the mod |\n|---|---|---|---|");
    for (name, interactive) in [("`-p`", false), ("Interactive", true)] {
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..RUNS {
            for (times, plugin) in times.iter_mut().zip([Plugin::None, Plugin::Hooks, Plugin::Mod]) {
                times.extend(gaps(plugin, interactive));
            }
        }
        let [bare, hooks, with_mod] = times.map(|times| Timing::of(times).median);
        println!("| {name} | {bare:.0} ms | {:.0} ms | {:.0} ms |", hooks - bare, with_mod - bare);
    }
}
