//! The cap in the real client, with the mod and with hooks alone. The mock's bill is the truth.

mod dispatches;
mod endings;
mod metering;
mod runaway;
mod stopping;

use serde_json::Value;

use crate::support::{Client, Mock, Plugin, Reply, Request, Sandbox};

const HANG_MS: u64 = 60_000;

fn capped(mock: &Mock, plugin: Plugin, cap: &str) -> Client {
    Client::new(&Sandbox::new(), mock, plugin).env("TOKENSTILE_CAP", cap).env("TOKENSTILE_RESERVE", "250K")
}

fn figure(status: &Value, name: &str) -> u64 {
    status[name].as_u64().unwrap_or_else(|| panic!("no {name} in {status}"))
}

fn log(client: &Client, session: &str) -> String {
    String::from_utf8(client.sandbox.tokenstile(&["log", "--session", session]).output().unwrap().stdout)
        .unwrap()
}

/// The id of the first agent that the conversation launched.
fn launched_agent(request: &Request) -> String {
    regex::Regex::new(r"agentId: (\w+)").unwrap().captures(&request.full_text()).unwrap()[1].to_owned()
}

fn is_last_reply(request: &Request) -> bool {
    request.newest_text().contains("this is your last reply")
}

fn workflow(body: &str) -> Reply {
    let script = format!("export const meta={{name:'w',description:'w',phases:[]}}\n{body}");
    Reply::new().tool("Workflow", serde_json::json!({ "script": script }))
}
