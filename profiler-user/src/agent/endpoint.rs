//! Serves the page of metrics. Anyone may connect, so it holds few connections, and each only briefly.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const THREADS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// `accept` fails while descriptors or memory are short, and for a connection that was reset.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub fn serve(listener: TcpListener, page: impl Fn() -> String + Send + Sync + 'static) -> io::Result<()> {
    let shared = Arc::new((listener, page));
    for _ in 0..THREADS {
        let shared = shared.clone();
        thread::Builder::new().name("spent-metrics".to_owned()).spawn(move || {
            let (listener, page) = &*shared;
            for connection in listener.incoming() {
                match connection {
                    // A scraper that hung up will come back.
                    Ok(stream) => drop(answer(stream, page)),
                    Err(_) => thread::sleep(ACCEPT_RETRY_DELAY),
                }
            }
        })?;
    }
    Ok(())
}

/// The request line and the headers.
fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let (deadline, mut head, mut buffer) = (Instant::now() + TIMEOUT, String::new(), [0; 4096]);
    while !head.contains("\n\r\n") && !head.contains("\n\n") {
        // No time left is an error too.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(length @ 1..) if head.len() < MAX_REQUEST_BYTES => head += &String::from_utf8_lossy(&buffer[..length]),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
    Ok(head)
}

fn answer(mut stream: TcpStream, page: &impl Fn() -> String) -> io::Result<()> {
    let head = read_head(&mut stream)?;
    let mut words = head.split([' ', '?']);
    let (method, path) = (words.next(), words.next());
    let (status, body) = match path {
        Some("/metrics") => ("200 OK", page()),
        _ => ("404 Not Found", "the metrics are at /metrics\n".to_owned()),
    };
    let headers = format!("Content-Type: {CONTENT_TYPE}\r\nContent-Length: {}\r\nConnection: close", body.len());
    let body = if method == Some("HEAD") { "" } else { &body };
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_outlasts_failed_accepts_and_a_silent_client() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        // Now `accept` fails whenever no connection waits, as it does after each answer.
        listener.set_nonblocking(true).unwrap();
        serve(listener, || "up 1\n".to_owned()).unwrap();
        let _silent = TcpStream::connect(address).unwrap();
        for _ in 0..=THREADS {
            let request = ureq::get(format!("http://{address}/metrics?x")).config().proxy(None).build();
            assert_eq!(request.call().unwrap().into_body().read_to_string().unwrap(), "up 1\n");
        }
    }
}
