//! An inventory cache against the lab's simulator: who waits, and for how many reads.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use lab::proxmox::{Effect, Fault, SECRET, TOKEN, Vm};
use lab::{PATIENCE, Proxmox};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::InventoryCache;
use crate::proxmox::{Access, Client, TlsDefaults};

/// For each change: whether there was an inventory before, and after.
type Heard = Arc<Mutex<Vec<(bool, bool)>>>;

async fn started(pve: &Proxmox) -> (InventoryCache, Heard) {
    let keys = [("url", &*pve.url), ("token", TOKEN), ("secret", SECRET)];
    let key = |name: &str| keys.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    let access = Access::from_keys(&key, &TlsDefaults { insecure: true }).unwrap();
    let heard = Heard::default();
    let hear = heard.clone();
    let cache = InventoryCache::start(
        Client::new(access, Arc::default()).unwrap(),
        Box::new(move |before, after| hear.lock().push((before.is_some(), after.is_some()))),
        crate::sources::SharedStore::new(Default::default()),
    );
    cache.first_read().await;
    (cache, heard)
}

async fn until_confirmed(cache: &InventoryCache) {
    let confirmed = async {
        while !cache.confirm(Instant::now()).await {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, confirmed).await.expect("a fresh inventory");
}

#[tokio::test]
async fn a_proxmox_that_hangs_keeps_only_the_first_review_waiting() {
    let pve = Proxmox::start("east");
    let (cache, _) = started(&pve).await;
    let freeze = pve.freeze("GET /version", 0, lab::proxmox::Moment::Before);
    assert!(!cache.confirm(Instant::now()).await);
    assert_eq!(cache.confirm(Instant::now()).now_or_never(), Some(false));
    assert_eq!(cache.fetch().now_or_never(), Some(()));
    freeze.release();
    until_confirmed(&cache).await;
}

#[tokio::test]
async fn reconcilers_share_a_light_read_that_began_after_they_asked() {
    let pve = Proxmox::start("east");
    let (cache, _) = started(&pve).await;
    pve.state().vms.insert(200, Vm::new(200, "new", "pve1", "ceph"));
    let (asked, before) = (std::time::Instant::now(), pve.calls_to("/cluster/resources").len());
    for snapshot in join_all((0..50).map(|_| cache.refresh_light())).await {
        let snapshot = snapshot.unwrap();
        assert!(snapshot.read_at >= asked && snapshot.inventory.guests.contains_key(&200));
    }
    let reads = pve.calls_to("/cluster/resources").len() - before;
    assert!(reads <= 3, "{reads} reads");
}

#[tokio::test]
async fn an_outage_keeps_its_start_and_the_last_inventory_and_is_announced_once() {
    let pve = Proxmox::start("east");
    let (cache, heard) = started(&pve).await;
    cache.refresh_full().await.unwrap();
    heard.lock().clear();
    pve.inject(Fault::on("", Effect::fails(503, "down")).always());
    assert!(cache.refresh_light().await.is_err());
    let since = cache.outage().unwrap().since;
    assert!(cache.refresh_full().await.is_err());
    assert_eq!(cache.outage().unwrap().since, since);
    assert!(cache.snapshot().is_some());
    pve.heal();
    cache.refresh_light().await.unwrap();
    assert!(cache.outage().is_none());
    assert_eq!(heard.lock()[..2], [(true, false), (false, true)]);
}
