//! A scripted Responses API. Its bill is the truth that the tests hold the product to.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::mock::http::{Exchange, Server};

/// A thread's first call, and what each later one adds unless the reply says otherwise.
const FIRST_CALL: u64 = 20_000;
const GROWTH: u64 = 2_000;
const OUTPUT: u64 = 100;

#[derive(Clone, Debug)]
pub struct Request {
    /// Counts this thread's requests from 1, leaving compactions out.
    pub step: u64,
    pub from_agent: bool,
    pub compaction: bool,
    pub model: String,
    pub input: Vec<Value>,
    pub charge: u64,
}

impl Request {
    /// What has joined the conversation since the model last spoke, as JSON.
    pub fn news(&self) -> String {
        let by_model = |item: &Value| {
            item["role"] == "assistant" || item["type"].as_str().is_some_and(|kind| kind.ends_with("_call"))
        };
        let start = self.input.iter().rposition(by_model).map_or(0, |last| last + 1);
        json!(self.input[start..]).to_string()
    }

    pub fn hears(&self, text: &str) -> bool {
        self.news().contains(text)
    }

    pub fn holds(&self, text: &str) -> bool {
        json!(self.input).to_string().contains(text)
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    items: Vec<Value>,
    context: Option<u64>,
    /// Between one item and the next event.
    gap: Duration,
    fails: bool,
}

impl Reply {
    fn of(item: Value) -> Self {
        Self { items: vec![item], ..Self::default() }
    }

    pub fn text(text: &str) -> Self {
        Self::of(
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
        )
    }

    /// A JavaScript cell, which is how current models call every ordinary tool.
    pub fn cell(source: &str) -> Self {
        Self::of(json!({"type": "custom_tool_call", "name": "exec", "input": source}))
    }

    pub fn shell(command: &str) -> Self {
        Self::cell(&format!("text(await tools.exec_command({}))", json!({"cmd": command})))
    }

    /// What the wait guard tells the model to write.
    pub fn in_one_cell(command: &str) -> Self {
        Self::cell(&format!(
        "// @exec: {{\"yield_time_ms\": 600000}}
        let result = await tools.exec_command({});
        while (result.session_id) result = await tools.write_stdin({{session_id: result.session_id, chars: ''}});
        text(result);",
        json!({"cmd": command})
    ))
    }

    /// `name` may start with a namespace and a dot.
    pub fn call(name: &str, arguments: Value) -> Self {
        let (namespace, name) =
            name.split_once('.').map_or((None, name), |(space, name)| (Some(space), name));
        let arguments = arguments.to_string();
        Self::of(
            json!({"type": "function_call", "namespace": namespace, "name": name, "arguments": arguments}),
        )
    }

    pub fn spawn(name: &str) -> Self {
        Self::call(
            "collaboration.spawn_agent",
            json!({"task_name": name, "message": "Work.", "fork_turns": "none"}),
        )
    }

    pub fn wait_for_agent() -> Self {
        Self::call("collaboration.wait_agent", json!({"timeout_ms": 100_000}))
    }

    pub fn failure() -> Self {
        Self { fails: true, ..Self::default() }
    }

    pub fn and(mut self, other: Self) -> Self {
        self.items.extend(other.items);
        self
    }

    /// Bills this call at `tokens` of input. Later ones grow from there.
    pub fn context(self, tokens: u64) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Lets each tool start before the reply has ended.
    pub fn streamed(self) -> Self {
        Self { gap: Duration::from_millis(150), ..self }
    }
}

#[derive(Default)]
struct Books {
    requests: Vec<Request>,
    /// Each thread's last step and context.
    threads: HashMap<String, (u64, u64)>,
}

pub struct Mock {
    server: Server,
    books: Arc<Mutex<Books>>,
}

impl Mock {
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let books = Arc::new(Mutex::new(Books::default()));
        let shared = books.clone();
        Self { server: Server::start(move |exchange| serve(exchange, &shared, &script)), books }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Every request but those for a thread's title, which Codex reports nowhere.
    pub fn requests(&self) -> Vec<Request> {
        self.books.lock().unwrap().requests.clone()
    }

    pub fn bill(&self) -> u64 {
        self.requests().iter().map(|request| request.charge).sum()
    }

    pub fn agents(&self) -> usize {
        self.requests().iter().filter(|request| request.from_agent && request.step == 1).count()
    }

    pub fn heard(&self, text: &str) -> bool {
        self.requests().iter().any(|request| request.hears(text))
    }
}

fn serve(
    mut exchange: Exchange,
    books: &Mutex<Books>,
    script: &impl Fn(&Request) -> Reply,
) -> io::Result<()> {
    let Some(turn) = exchange.headers.get("x-codex-turn-metadata") else {
        return exchange.json(404, &json!({}));
    };
    let (turn, body): (Value, Value) = (serde_json::from_str(turn)?, serde_json::from_slice(&exchange.body)?);
    if turn["thread_source"] == "thread_title" {
        return stream(&mut exchange, "title", &Reply::text("{\"title\": \"Work\"}"), 0);
    }
    let thread = turn["thread_id"].as_str().unwrap_or_default().to_owned();
    let compaction = turn["request_kind"] == "compaction";
    let (step, last) = books.lock().unwrap().threads.get(&thread).copied().unwrap_or_default();
    let mut request = Request {
        step: step + u64::from(!compaction),
        from_agent: exchange.headers.contains_key("x-openai-subagent") && !compaction,
        compaction,
        model: body["model"].as_str().unwrap_or_default().into(),
        input: body["input"].as_array().cloned().unwrap_or_default(),
        charge: 0,
    };
    let reply = if compaction { Reply::text("A summary.") } else { script(&request) };
    let context = reply.context.unwrap_or(if last == 0 { FIRST_CALL } else { last + GROWTH });
    request.charge = if reply.fails { 0 } else { context + OUTPUT };
    let id = {
        let mut books = books.lock().unwrap();
        books.threads.insert(thread, (request.step, if compaction { 0 } else { context }));
        books.requests.push(request);
        format!("resp_{}", books.requests.len())
    };
    match reply.fails {
        true => exchange.json(400, &json!({"error": {"type": "invalid_request_error", "message": "No."}})),
        false => stream(&mut exchange, &id, &reply, context),
    }
}

fn stream(exchange: &mut Exchange, id: &str, reply: &Reply, context: u64) -> io::Result<()> {
    exchange.start_events()?;
    exchange.event(&json!({"type": "response.created", "response": {"id": id}}))?;
    for (position, mut item) in reply.items.iter().cloned().enumerate() {
        if item["type"] != "message" {
            item["call_id"] = json!(format!("call_{id}_{position}"));
        }
        exchange.event(&json!({"type": "response.output_item.done", "item": item}))?;
        std::thread::sleep(reply.gap);
    }
    let usage = json!({
        "input_tokens": context,
        "input_tokens_details": {"cached_tokens": context / 10 * 9},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": OUTPUT / 2},
        "total_tokens": context + OUTPUT,
    });
    exchange.event(&json!({"type": "response.completed", "response": {"id": id, "usage": usage}}))?;
    exchange.end_events()
}
