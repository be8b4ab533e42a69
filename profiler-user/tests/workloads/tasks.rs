// A tokio service. One task makes a blocking read, and one runs a long loop. A longer sleep is in the blocking pool.
// usage: tasks stalls|behaves

use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

#[inline(never)]
fn read_settings(mut socket: &UnixStream) {
    socket.read_exact(&mut [0]).unwrap();
}

async fn load_settings(socket: UnixStream) {
    for _ in 0..4 {
        read_settings(&socket); // read
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn hash_passwords() {
    for _ in 0..3 {
        let mut hash = 1u64;
        for round in 0..black_box(200_000_000u64) {
            hash = black_box(hash.wrapping_mul(31).wrapping_add(round));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn answer_quickly() {
    for _ in 0..200 {
        (0..black_box(200_000u64)).for_each(|round| _ = black_box(round));
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
}

#[inline(never)]
fn compact_logs() {
    std::thread::sleep(Duration::from_millis(1500));
    black_box(());
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
    let mut tasks = vec![runtime.spawn(answer_quickly()), runtime.spawn_blocking(compact_logs)];
    if std::env::args().any(|word| word == "stalls") {
        let (socket, mut peer) = UnixStream::pair().unwrap();
        tasks.extend([runtime.spawn(load_settings(socket)), runtime.spawn(hash_passwords())]);
        tasks.push(runtime.spawn_blocking(move || {
            for _ in 0..4 {
                std::thread::sleep(Duration::from_millis(150));
                peer.write_all(b"x").unwrap();
            }
        }));
    }
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
}
