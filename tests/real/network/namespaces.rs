//! A VM's guest in namespaces instead of a boot: the `boot` script, and what a test may ask of it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use lab::proxmox::Vm;
use lab::{Scratch, poll, tail};
use serde_json::Value;

use crate::guest::{addresses, device, image};

pub struct Guest {
    vm: Vm,
    /// It ends, and all its processes with it, when its input closes.
    init: Child,
    output: BufReader<ChildStdout>,
    folder: Scratch,
}

impl Guest {
    /// Boots with the VM's MACs and the ISO that it was started with. `settings` go into the image's cloud-init.
    pub fn boot(vm: Vm, settings: &str) -> Self {
        let folder = Scratch::new();
        fs::write(folder.path().join("cidata.iso"), vm.booted_with.as_ref().expect("an ISO")).unwrap();
        fs::create_dir_all(folder.path().join("changes/etc/cloud/cloud.cfg.d")).unwrap();
        folder.write("changes/etc/cloud/cloud.cfg.d/99-test.cfg", settings);
        let (init, output) = spawn(&vm, &folder);
        Self { vm, init, output, folder }
    }

    pub fn reboot_without_iso(&mut self) {
        self.init.wait().unwrap();
        fs::remove_file(self.folder.path().join("cidata.iso")).unwrap();
        (self.init, self.output) = spawn(&self.vm, &self.folder);
    }

    /// The output of a command of one line, as an error if it has failed.
    #[track_caller]
    pub fn try_run(&mut self, command: &str) -> Result<String, String> {
        let (mut output, mut code) = (Vec::new(), String::new());
        writeln!(self.init.stdin.as_ref().unwrap(), "{command}").ok();
        self.output.read_until(0, &mut output).unwrap();
        self.output.read_line(&mut code).unwrap();
        assert_eq!(output.pop(), Some(0), "the guest has not come up");
        let output = String::from_utf8_lossy(&output).trim().to_owned();
        if code.trim() == "0" { Ok(output) } else { Err(format!("{command}: {output}")) }
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        self.try_run(command).unwrap()
    }

    fn device(&mut self, nic: &str) -> Value {
        device(&self.run("ip -json address"), &self.vm, nic)
    }

    pub fn addresses(&mut self, nic: &str) -> Vec<String> {
        addresses(&self.device(nic))
    }

    pub fn mtu(&mut self, nic: &str) -> u64 {
        self.device(nic)["mtu"].as_u64().unwrap()
    }

    /// Those that systemd-networkd hands to systemd-resolved for this NIC.
    pub fn dns_servers(&mut self, nic: &str) -> String {
        let index = self.device(nic)["ifindex"].clone();
        self.run(&format!("sed -n 's/^DNS=//p' /run/systemd/netif/links/{index}"))
    }

    /// Puts a router on a NIC's wire, and a host behind it, which no other wire leads to.
    pub fn add_router(&mut self, nic: &str, router: &str, host: &str) {
        let (family, flag) = if host.contains(':') { ("-6", "nodad") } else { ("-4", "") };
        // Or it would answer for the host too, and a route that lacks its next hop would do.
        self.run(&format!("ip netns exec {nic} sh -c 'echo 1 >/proc/sys/net/ipv4/conf/wire/arp_ignore'"));
        self.run(&format!("ip -n {nic} address replace {router} dev wire {flag}"));
        self.run(&format!("ip -n {nic} address add {host} dev lo"));
        self.run(&format!("ip -n {nic} {family} route replace default dev wire"));
    }

    /// `target` is an address, after any other arguments for `ping`.
    #[track_caller]
    pub fn wait_reaches(&mut self, target: &str) {
        poll(&format!("an answer to ping {target}"), || self.ping(target));
    }

    pub fn ping(&mut self, target: &str) -> Result<String, String> {
        self.try_run(&format!("ping -n -c 1 -W 1 {target}"))
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.init.wait().ok();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("boot.log")).unwrap_or_default();
            eprintln!("--- the end of the boot log in {}\n{}", self.folder.path().display(), tail(&log, 60));
        }
    }
}

fn spawn(vm: &Vm, folder: &Scratch) -> (Child, BufReader<ChildStdout>) {
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]);
    command.arg(lab::project_root().join("tests/real/network/boot")).arg(image("root")).arg(folder.path());
    command.args(vm.macs().map(|(nic, mac)| format!("{nic}={mac}")));
    let log = File::options().create(true).append(true).open(folder.path().join("boot.log")).unwrap();
    let mut init = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().expect("unshare");
    let output = BufReader::new(init.stdout.take().unwrap());
    (init, output)
}
