//! How the webhook sheds what it cannot take, and what stalled clients cost the others.

use std::net::TcpStream;
use std::time::Duration;

use futures::future::join_all;
use lab::proxmox::{Effect, Fault};
use serde_json::json;

use crate::client::{Webhook, block_on, review_of};
use crate::reviews::machine_review;
use crate::samples::Samples;
use crate::usage;

/// Nearly twice the requests that are handled at once.
const BURST: usize = 1000;
const SILENT: usize = 3000;
const HALF_SENT: usize = 900;

pub fn run() {
    let site = crate::site();
    let (w, gate) = (site.workload(), Webhook::of(&site));
    w.provision_cluster(json!({}));
    let good = machine_review(&w, &gate);
    let ordinary = || gate.load(&good, 8, Duration::from_secs(2)).summary();
    println!("8 connections, undisturbed: {}", ordinary());

    block_on(async {
        let silent: Vec<_> = (0..SILENT).map(|_| TcpStream::connect(gate.address).expect("a connection")).collect();
        let mut stalled = join_all((0..HALF_SENT).map(|_| gate.connect())).await;
        for connection in &mut stalled {
            connection.send(&good[..good.len() / 2]).await.expect("half a request");
        }
        let meanwhile = std::thread::scope(|scope| scope.spawn(ordinary).join().expect("clean answers"));
        println!("beside {} silent connections and {} half-sent reviews: {meanwhile}", silent.len(), stalled.len());
        println!("resident then: {:.0} MiB", usage::resident_mib(gate.pid));
    });

    // A denial is confirmed with Proxmox first. While that hangs, each of these reviews keeps its slot for 2 s.
    w.pve.inject(Fault::on("", Effect::Hangs).always());
    let slow = review_of(&w.machine("new", json!({"storage": "chef"})));
    let answers = block_on(async {
        let mut connections = join_all((0..BURST).map(|_| gate.connect())).await;
        join_all(connections.iter_mut().map(|connection| connection.ask(&slow))).await
    });
    w.pve.heal();
    for (status, what) in [(429, "shed"), (200, "answered")] {
        let times = Samples(answers.iter().filter(|it| it.status == status).map(|it| it.took).collect());
        assert!(!times.0.is_empty(), "none was {what}");
        println!("of {BURST} slow reviews at once, {what}: {}", times.summary());
    }
    assert!(answers.iter().all(|it| it.status == 429 || it.body.contains(r#""allowed":true"#)), "one was denied");

    let next = gate.ask(&good);
    assert_eq!(next.status, 200, "{}", next.body);
    println!("the next review: {:.2?}", next.took);
}
