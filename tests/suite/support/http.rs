//! A bare HTTP client, which sends exactly what it is given.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value as Json;

pub struct Answer {
    pub status: u16,
    head: String,
    pub text: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    pub fn json(&self) -> Json {
        serde_json::from_str(&self.text).unwrap()
    }
}

/// `line` is the method and the path.
pub fn send(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    let headers = headers.iter().map(|header| format!("{header}\r\n"));
    let head = format!("{line} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n", body.len());
    socket.write_all(format!("{head}{}\r\n{body}", headers.collect::<String>()).as_bytes()).unwrap();
    socket
}

pub fn call(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> Answer {
    let mut reply = String::new();
    send(address, line, headers, body).read_to_string(&mut reply).unwrap();
    let (head, text) = reply.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() }
}
