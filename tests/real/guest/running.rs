//! A test's hold on a VM that runs under QEMU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lab::proxmox::Vm;
use lab::{Proxmox, text, wait_for};
use serde_json::Value;

use super::qemu::Qemu;

/// In place of the lab's, since the guest gets only the CPU that other tests leave.
const PATIENCE: Duration = Duration::from_secs(60 * 60);

pub struct Guest {
    pub vm: Vm,
    id: u32,
    pve: Proxmox,
    qemu: Arc<Qemu>,
}

impl Guest {
    /// Waits until the Proxmox starts a clone.
    pub fn first_of(pve: &Proxmox, qemu: Arc<Qemu>) -> Self {
        let (id, vm) = wait_for("a VM to start", || pve.state().clones().into_iter().find(|(_, vm)| vm.running));
        Self { vm, id, pve: pve.clone(), qemu }
    }

    #[track_caller]
    pub fn wait<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(value) = probe() {
                return value;
            }
            self.qemu.assert_running();
            assert!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    /// Runs a script through Proxmox's API, and gives its output. It may run twice, if the agent's reply is lost.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let exit = self.wait(script, || {
            let pid = self.start(script)?.to_string();
            self.wait(script, || match self.call_agent("GET", "exec-status", &[("pid", &pid)]) {
                Some(status) if status["exited"] == 0 => None,
                outcome => Some(outcome),
            })
        });
        assert_eq!(exit["exitcode"], 0, "{script}: {exit}");
        text(&exit["out-data"]).trim().into()
    }

    /// Gives the script's process ID, if the agent answers.
    fn start(&self, script: &str) -> Option<u64> {
        self.call_agent("POST", "exec", &["/bin/bash", "-ec", script].map(|word| ("command", word)))?["pid"].as_u64()
    }

    /// Returns as soon as the agent is back, with the ID of the new boot.
    pub fn reboot(&self) -> String {
        let boot_id = "cat /proc/sys/kernel/random/boot_id";
        let old = self.run(boot_id);
        self.wait("the reboot to begin", || self.start(&format!("[ $({boot_id}) != {old} ] || systemctl reboot")));
        self.wait("the next boot", || Some(self.run(boot_id)).filter(|new| *new != old))
    }

    fn call_agent(&self, method: &str, call: &str, parameters: &[(&str, &str)]) -> Option<Value> {
        let path = format!("/nodes/{}/qemu/{}/agent/{call}", self.vm.node, self.id);
        let (status, mut body) = self.pve.call(method, &path, parameters);
        (status == 200).then(|| body["data"].take())
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.qemu.console(self.id));
        }
    }
}
