//! A stand-in for the webhook's Service: each new connection goes to a replica that is ready.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use lab::Proxgate;

/// Serves until a connection finds the replicas dropped.
pub fn start(listener: TcpListener, replicas: &Arc<[Proxgate; 2]>) {
    let replicas: Weak<_> = Arc::downgrade(replicas);
    thread::spawn(move || {
        for (turn, client) in listener.incoming().flatten().enumerate() {
            let Some(replicas) = replicas.upgrade() else { return };
            let mut ready =
                replicas.iter().cycle().skip(turn % 2).take(2).filter(|gate| gate.probe("/readyz").0 == 200);
            if let Some(replica) = ready.find_map(|gate| super::dial(gate).ok()) {
                client.set_nodelay(true).unwrap();
                forward(&client, &replica);
                forward(&replica, &client);
            }
        }
    });
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
