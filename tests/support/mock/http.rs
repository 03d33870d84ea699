//! Just enough HTTP. The tests need the socket itself, to time each event and to cut a stream.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::Value;

/// A loopback server with a thread for each request. It stops listening on drop.
pub struct Server {
    address: SocketAddr,
    stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn start(handle: impl Fn(Exchange) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), stopped: Arc::default() };
        let (stopped, handle) = (server.stopped.clone(), Arc::new(handle));
        thread::spawn(move || {
            for socket in listener.incoming().take_while(|_| !stopped.load(Ordering::SeqCst)).flatten() {
                let handle = handle.clone();
                // An error here is a client that hung up, which many tests bring about.
                thread::spawn(move || Exchange::read(socket).and_then(&*handle));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the listener so that it sees the flag.
        let _ = TcpStream::connect(self.address);
    }
}

/// One request and the connection to answer it on.
pub struct Exchange {
    /// Without the query.
    pub path: String,
    /// Names are in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    socket: TcpStream,
}

impl Exchange {
    fn read(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let mut reader = BufReader::new(socket);
        let mut lines = reader.by_ref().lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let path = first.split([' ', '?']).nth(1).unwrap_or_default().into();
        let mut headers = HashMap::new();
        for line in lines {
            let line = line?;
            let Some((name, value)) = line.split_once(':') else { break };
            headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
        }
        let mut body = vec![0; headers.get("content-length").and_then(|n| n.parse().ok()).unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok(Self { path, headers, body, socket: reader.into_inner() })
    }

    pub fn json(&mut self, status: u16, body: &Value) -> io::Result<()> {
        let body = body.to_string();
        self.head(status, &format!("content-type: application/json\r\ncontent-length: {}", body.len()))?;
        self.socket.write_all(body.as_bytes())
    }

    pub fn start_events(&mut self) -> io::Result<()> {
        self.head(200, "content-type: text/event-stream\r\ntransfer-encoding: chunked")
    }

    /// Sends a server-sent event, named by its `type`.
    pub fn event(&mut self, event: &Value) -> io::Result<()> {
        self.chunk(&format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
    }

    /// Without this, the client sees a broken stream.
    pub fn end_events(&mut self) -> io::Result<()> {
        self.chunk("")
    }

    fn head(&mut self, status: u16, headers: &str) -> io::Result<()> {
        let id = super::fresh_id("req");
        let head =
            format!("HTTP/1.1 {status} Mock\r\nconnection: close\r\nrequest-id: {id}\r\n{headers}\r\n\r\n");
        self.socket.write_all(head.as_bytes())
    }

    fn chunk(&mut self, data: &str) -> io::Result<()> {
        self.socket.write_all(format!("{:x}\r\n{data}\r\n", data.len()).as_bytes())
    }
}
