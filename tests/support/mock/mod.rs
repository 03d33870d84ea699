//! A scripted Messages API that keeps the bill, the ground truth for every count of tokens.

mod api;
pub mod http;
mod reply;
mod request;
mod wire;

use std::sync::Arc;

pub use reply::Reply;
pub use request::{Kind, Request};

use super::{PATIENCE, Usage, poll};
use api::Api;

/// A request, listed from the moment it arrives. It derefs to the request.
#[derive(Clone, Debug)]
pub struct Call {
    pub request: Arc<Request>,
    /// What has been billed so far.
    pub usage: Usage,
    pub finished: bool,
}

impl std::ops::Deref for Call {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

/// On drop it lists its calls if the test is failing, and fails the test if its script did.
pub struct Mock {
    api: Arc<Api>,
    server: http::Server,
}

impl Mock {
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let api = Arc::new(Api { script: Box::new(script), state: Default::default() });
        let serving = api.clone();
        Self { api, server: http::Server::start(move |exchange| serving.handle(exchange)) }.max_requests(500)
    }

    /// Ends a runaway loop: further requests are refused and the test fails.
    pub fn max_requests(self, limit: usize) -> Self {
        self.api.state().max_requests = limit;
        self
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Every call in order of arrival, side calls included.
    pub fn calls(&self) -> Vec<Call> {
        self.api.state().calls.clone()
    }

    /// The calls that the script answered.
    pub fn turns(&self) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.kind == Kind::Turn).collect()
    }

    pub fn bill(&self) -> Usage {
        self.bill_where(|_| true)
    }

    /// The bill without the side calls whose usage reaches no transcript.
    pub fn recorded_bill(&self) -> Usage {
        self.bill_where(|call| call.kind.is_recorded())
    }

    pub fn bill_where(&self, keep: impl Fn(&Call) -> bool) -> Usage {
        self.calls().into_iter().filter(keep).map(|call| call.usage).sum()
    }

    /// Waits until the calls so far satisfy `holds`, and returns them.
    #[track_caller]
    pub fn wait_until(&self, holds: impl Fn(&[Call]) -> bool) -> Vec<Call> {
        poll(PATIENCE, || Some(self.calls()).filter(|calls| holds(calls)))
            .expect("timed out waiting for calls")
    }

    /// Waits for the first scripted call that `matches`.
    #[track_caller]
    pub fn wait_for(&self, matches: impl Fn(&Call) -> bool) -> Call {
        poll(PATIENCE, || self.turns().into_iter().find(&matches)).expect("timed out waiting for a call")
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        let fault = self.api.state().fault;
        if fault.is_some() || std::thread::panicking() {
            eprintln!("the mock saw:");
            for call in self.calls() {
                eprintln!("{:>9} {:?}", call.usage.total(), call.request);
            }
        }
        if let Some(fault) = fault.filter(|_| !std::thread::panicking()) {
            panic!("{fault}");
        }
    }
}

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_01{:.22}", uuid::Uuid::new_v4().simple().to_string())
}
