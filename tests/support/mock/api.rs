//! The mock's server side: who answers a request, and what it costs.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;

use super::http::Exchange;
use super::request::has_tools;
use super::{Call, Kind, Reply, Request, Usage, wire};

const FIRST_CONTEXT: u64 = 20_000;
const GROWTH: u64 = 1_000;
/// The context of a side call that does not carry the conversation.
const BARE_CONTEXT: u64 = 1_200;

pub struct Api {
    pub script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub calls: Vec<Call>,
    pub max_requests: usize,
    /// Why the test must fail. A panic on a server thread would go unnoticed.
    pub fault: Option<&'static str>,
    conversations: HashMap<(String, Option<String>), Conversation>,
}

#[derive(Default)]
struct Conversation {
    steps: usize,
    context: Option<u64>,
}

impl State {
    fn conversation(&mut self, request: &Request) -> &mut Conversation {
        self.conversations.entry((request.session.clone(), request.agent.clone())).or_default()
    }

    fn admit(&mut self, mut request: Request) -> Option<(usize, Arc<Request>)> {
        if self.calls.len() >= self.max_requests {
            self.fault = Some("the client made more requests than the mock allows");
            return None;
        }
        let conversation = self.conversation(&request);
        request.step = conversation.steps;
        conversation.steps += usize::from(request.kind == Kind::Turn);
        let request = Arc::new(request);
        self.calls.push(Call { request: request.clone(), usage: Usage::default(), finished: false });
        Some((self.calls.len() - 1, request))
    }

    fn price(&mut self, request: &Request, reply: &Reply) -> Usage {
        let last = &mut self.conversation(request).context;
        let context = reply.context.unwrap_or(last.map_or(FIRST_CONTEXT, |last| last + GROWTH));
        match request.kind {
            Kind::Turn => *last = Some(context),
            Kind::Compaction => *last = None,
            _ => {}
        }
        Usage::new(context, reply.output)
    }
}

impl Api {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn handle(&self, mut exchange: Exchange) -> io::Result<()> {
        match exchange.path.as_str() {
            "/v1/messages" => self.messages(&mut exchange),
            "/v1/messages/count_tokens" => {
                exchange.json(200, &json!({"input_tokens": exchange.body.len() / 4}))
            }
            _ => wire::error(&mut exchange, 404),
        }
    }

    fn messages(&self, exchange: &mut Exchange) -> io::Result<()> {
        let request = Request::new(exchange.headers.clone(), serde_json::from_slice(&exchange.body)?);
        // A 400, because the client retries most other errors for minutes.
        let Some((index, request)) = self.state().admit(request) else { return wire::error(exchange, 400) };
        let reply = self.reply(&request);
        std::thread::sleep(reply.delay);
        let sent = if let Some(status) = reply.status {
            wire::error(exchange, status)
        } else {
            let usage = self.state().price(&request, &reply);
            wire::message(exchange, &request, &reply, usage, |billed| {
                self.state().calls[index].usage = billed
            })
        };
        self.state().calls[index].finished = true;
        sent
    }

    fn reply(&self, request: &Request) -> Reply {
        let side_reply = match request.kind {
            Kind::Turn => return self.scripted(request),
            // The summary replaces the prompt, so it has to carry the marker on.
            Kind::Compaction => {
                Reply::say(&format!("<summary>Carry on with [[{}]].</summary>", request.marker))
            }
            Kind::Title => Reply::say(r#"{"title":"Scripted session"}"#),
            Kind::Suggestion => Reply::say("try the suggested step"),
            Kind::AgentSummary | Kind::Other => Reply::say("Side answer."),
        };
        if has_tools(&request.body) || request.kind == Kind::Compaction {
            side_reply
        } else {
            side_reply.context(BARE_CONTEXT)
        }
    }

    /// No lock is held here, so a script may block until the test lets it go on.
    fn scripted(&self, request: &Request) -> Reply {
        catch_unwind(AssertUnwindSafe(|| (self.script)(request))).unwrap_or_else(|_| {
            self.state().fault = Some("the script panicked");
            Reply::new().status(400)
        })
    }
}
