//! Finds what announces a control plane's virtual address, wherever in a bootstrap configuration people put it.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::bootstrap::{BootstrapProvider, file_content};
use crate::api::{DEFAULT_API_PORT, FieldPath, Segment};

/// A manifest in a file, in an Ignition configuration, in a field.
const MAX_NESTING: usize = 3;
/// How much text of one configuration is parsed as YAML, at most.
const MAX_PARSED: usize = 256 * 1024;
const MAX_VIPS: usize = 16;
const STATIC_PODS: &str = "/etc/kubernetes/manifests/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Announcer {
    KubeVip,
    Talos,
    K0s,
}

impl Announcer {
    pub fn name(self) -> &'static str {
        match self {
            Announcer::KubeVip => "kube-vip",
            Announcer::Talos => "Talos",
            Announcer::K0s => "k0s",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vip {
    pub announcer: Announcer,
    /// The field that holds it, or the text that does, from the object's root.
    pub field: FieldPath,
    /// None for a name, a variable, or a manifest that cannot be read.
    pub address: Option<IpAddr>,
    /// The port at which kube-vip expects the API server.
    pub port: Option<i32>,
    /// The port of kube-vip's load balancer, if that is on.
    pub balancer_port: Option<i32>,
    /// It is announced by ARP or NDP on one of the machine's NICs, and not by a routing protocol or in a VLAN of the guest's.
    pub is_on_link: bool,
    /// It is a static Pod that is given the node's `admin.conf`.
    pub mounts_admin_conf: bool,
}

#[derive(Default)]
pub(super) struct Found {
    pub vips: Vec<Vip>,
    pub api_ports: Vec<i32>,
}

pub(super) fn find(provider: BootstrapProvider, config: &Value, field: &FieldPath) -> Found {
    let mut search =
        Search { provider, found: Found::default(), parsed: 0, kube_vips: 0, path: field.segments().to_vec() };
    search.walk(config, Within::default());
    search.found
}

struct Search {
    provider: BootstrapProvider,
    found: Found,
    parsed: usize,
    /// How many containers of kube-vip were read, whatever they serve.
    kube_vips: usize,
    /// The way to the value at hand, as far as that is not inside a text.
    path: Vec<Segment>,
}

#[derive(Clone, Copy, Default)]
struct Within {
    texts: usize,
    vlan: bool,
    static_pods: bool,
}

impl Search {
    fn walk(&mut self, value: &Value, within: Within) {
        match value {
            Value::String(text) => self.read_text(text, within),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.below(|| Segment::Index(index), within, |search| search.walk(item, within));
                }
            }
            Value::Object(fields) => {
                if let Some(patched) = json_patch(value).filter(|_| self.provider == BootstrapProvider::Talos) {
                    return self.walk(&patched, Within { texts: within.texts.max(1), ..within });
                }
                self.examine(value, within);
                let static_pods = value["path"].as_str().map_or(within.static_pods, |it| it.starts_with(STATIC_PODS));
                for (name, field) in fields {
                    let within = Within { vlan: within.vlan || name == "vlans", static_pods, ..within };
                    self.below(
                        || Segment::Child(name.clone().into()),
                        within,
                        |search| match (name == "content").then(|| file_content(value)).flatten() {
                            Some(text) => search.read_text(&text, within),
                            None => search.walk(field, within),
                        },
                    );
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn below(&mut self, segment: impl FnOnce() -> Segment, within: Within, search: impl FnOnce(&mut Search)) {
        let length = self.path.len();
        self.path.extend((within.texts == 0).then(segment));
        search(self);
        self.path.truncate(length);
    }

    /// Looks at one map, but not into its fields.
    fn examine(&mut self, map: &Value, within: Within) {
        let ports = ["bindPort", "httpsListenPort", "localAPIServerPort"].iter().filter_map(|name| port(&map[name]));
        self.found.api_ports.extend(ports.chain(port(&map["api"]["port"])).take(MAX_VIPS - self.found.api_ports.len()));
        for container in map["containers"].as_array().into_iter().flatten().filter(|it| is_kube_vip(it)) {
            let volumes = map["volumes"].as_array().into_iter().flatten();
            let mut paths = volumes.filter_map(|volume| volume["hostPath"]["path"].as_str());
            let mounts_admin_conf = within.static_pods && paths.any(|path| path.ends_with("/admin.conf"));
            self.add_kube_vip(container, mounts_admin_conf);
        }
        match self.provider {
            BootstrapProvider::Talos if map["kind"] == "Layer2VIPConfig" => {
                let is_on_vlan = map["link"].as_str().is_some_and(|link| link.contains('.'));
                self.add(Announcer::Talos, &map["name"], !is_on_vlan);
            }
            BootstrapProvider::Talos if map["vip"].is_object() => {
                let has_own_subnet = within.vlan || !map["addresses"].is_null();
                self.add(Announcer::Talos, &map["vip"]["ip"], !has_own_subnet);
            }
            BootstrapProvider::K0s => {
                for address in map["virtualIPs"].as_array().into_iter().flatten() {
                    self.add(Announcer::K0s, address, true);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, announcer: Announcer, address: &Value, is_on_link: bool) -> Option<&mut Vip> {
        let address = address.as_str().and_then(|text| text.split('/').next()?.trim().parse().ok());
        let address = address.filter(|it: &IpAddr| !it.is_unspecified());
        let field = FieldPath::from(&self.path[..]);
        let vip =
            Vip { announcer, field, address, port: None, balancer_port: None, is_on_link, mounts_admin_conf: false };
        (self.found.vips.len() < MAX_VIPS).then(|| self.found.vips.push_mut(vip))
    }

    fn add_kube_vip(&mut self, container: &Value, mounts_admin_conf: bool) {
        let variables = container["env"].as_array().map_or(&[][..], Vec::as_slice);
        let variable =
            |name: &str| variables.iter().rfind(|it| it["name"] == name).map_or(&Value::Null, |it| &it["value"]);
        let is_on =
            |name| variable(name) == true || variable(name).as_str().is_some_and(|it| it.eq_ignore_ascii_case("true"));
        self.kube_vips += 1;
        // Without it, kube-vip only serves Services.
        if !is_on("cp_enable") {
            return;
        }
        let is_routed = is_on("bgp_enable") || is_on("vip_routingtable") || is_on("vip_wireguard");
        let is_on_vlan = variable("vip_interface").as_str().is_some_and(|it| it.contains('.') || it.contains("vlan"));
        let addresses =
            ["address", "vip_address"].map(variable).into_iter().find_map(Value::as_str).unwrap_or_default();
        for address in addresses.split(',') {
            if let Some(vip) =
                self.add(Announcer::KubeVip, &json!(address), is_on("vip_arp") && !is_routed && !is_on_vlan)
            {
                vip.port = port(variable("port"));
                vip.balancer_port = is_on("lb_enable").then(|| port(variable("lb_port")).unwrap_or(DEFAULT_API_PORT));
                vip.mounts_admin_conf = mounts_admin_conf;
            }
        }
    }

    fn read_text(&mut self, text: &str, within: Within) {
        let has_kube_vip = text.contains("cp_enable");
        let is_talos_patch = self.provider == BootstrapProvider::Talos
            && ["vip", "VIP", "localAPIServerPort"].iter().any(|word| text.contains(word));
        if text.contains("--controlplane") {
            self.read_command(text);
        }
        if !(has_kube_vip || is_talos_patch) || !text.contains(':') {
            return;
        }
        let before = (self.found.vips.len(), self.kube_vips);
        self.parsed += text.len();
        let documents = (within.texts < MAX_NESTING && self.parsed <= MAX_PARSED).then(|| parse(text)).flatten();
        for document in documents.iter().flatten().filter(|document| !document.is_string()) {
            self.walk(document, Within { texts: within.texts + 1, ..within });
        }
        // A chart's values or a script may set an address that we cannot see.
        if (self.found.vips.len(), self.kube_vips) == before && (has_kube_vip || documents.is_none()) {
            self.add(Announcer::KubeVip, &Value::Null, false);
        }
    }

    /// `kube-vip manifest pod --controlplane --address …`, which writes the manifest at boot.
    fn read_command(&mut self, text: &str) {
        let words: Vec<_> = text.split([' ', '\n', '\t', '=', '\\', '"', '\'']).filter(|it| !it.is_empty()).collect();
        let after = |flags: &[&str]| json!(words.windows(2).find(|pair| flags.contains(&pair[0])).map(|pair| pair[1]));
        let is_on_link = words.contains(&"--arp") && !words.contains(&"--bgp");
        if let Some(vip) = self.add(Announcer::KubeVip, &after(&["--address", "--vip"]), is_on_link) {
            vip.port = port(&after(&["--port"]));
            let balances = words.contains(&"--enableLoadBalancer");
            vip.balancer_port = balances.then(|| port(&after(&["--lbPort"])).unwrap_or(DEFAULT_API_PORT));
        }
    }
}

fn is_kube_vip(container: &Value) -> bool {
    ["image", "name"].iter().any(|field| container[field].as_str().is_some_and(|it| it.contains("kube-vip")))
}

fn port(value: &Value) -> Option<i32> {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok())?.try_into().ok()
}

/// What an RFC 6902 operation writes, with the last steps of its path as maps around the value.
fn json_patch(operation: &Value) -> Option<Value> {
    operation["op"].as_str()?;
    let steps = operation["path"].as_str()?.rsplit('/').filter(|step| !step.is_empty()).take(8);
    Some(steps.fold(operation["value"].clone(), |value, step| json!({step: value})))
}

fn parse(text: &str) -> Option<Vec<Value>> {
    // Aliases could make a small text huge, and no manifest that matters here needs many.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_aliases: 16, max_nodes: 20_000, max_depth: 32 },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 20_000 },
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).ok()
}

#[cfg(test)]
mod tests {
    use base64::Engine;

    use super::BootstrapProvider::{K0s, Kubeadm, Rke2, Talos};
    use super::*;

    fn addresses(provider: BootstrapProvider, config: Value) -> Vec<String> {
        let found = find(provider, &config, &"spec".into()).vips;
        found.iter().map(|it| format!("{} {}", it.field, it.address.map_or("?".into(), |it| it.to_string()))).collect()
    }

    fn kube_vip(kind: &str, variables: &str) -> String {
        let pod = format!("{{containers: [{{image: 'kube-vip:v1', env: [{variables}]}}]}}");
        let spec = if kind == "Pod" { pod } else { format!("{{template: {{spec: {pod}}}}}") };
        format!("kind: ServiceAccount\n---\nkind: {kind}\nspec: {spec}\n")
    }

    const ON: &str = "{name: cp_enable, value: 'true'}, {name: address, value: 10.0.0.9}";

    #[test]
    fn kube_vip_is_found_wherever_it_is_written() {
        let encoded = base64::engine::general_purpose::STANDARD.encode(kube_vip("Pod", ON));
        let butane = json!({"storage": {"files": [{"contents": {"inline": kube_vip("Pod", ON)}}]}}).to_string();
        for (provider, config, field) in [
            (Kubeadm, json!({"files": [{}, {"content": kube_vip("Pod", ON)}]}), "spec.files[1].content"),
            (Rke2, json!({"files": [{"content": kube_vip("DaemonSet", ON)}]}), "spec.files[0].content"),
            (Kubeadm, json!({"files": [{"encoding": "base64", "content": encoded}]}), "spec.files[0].content"),
            (Kubeadm, json!({"ignition": {"additionalConfig": butane}}), "spec.ignition.additionalConfig"),
            (Kubeadm, json!({"pre": ["kube-vip manifest pod --controlplane \\\n --address=10.0.0.9"]}), "spec.pre[0]"),
        ] {
            assert_eq!(addresses(provider, config), [format!("{field} 10.0.0.9")]);
        }
    }

    #[test]
    fn talos_and_k0s_are_found_in_every_spelling() {
        let interfaces = json!([{"interface": "eth0", "vip": {"ip": "10.0.0.9"}}]);
        let operation = |path, value| json!({"op": "add", "path": path, "value": value});
        for patch in [
            json!(json!({"machine": {"network": {"interfaces": interfaces}}}).to_string()),
            json!("machine: {}\n---\nkind: Layer2VIPConfig\nname: 10.0.0.9\nlink: eth0"),
            json!(json!([operation("/machine/network/interfaces", interfaces.clone())]).to_string()),
            operation("/machine/network/interfaces/0/vip", json!({"ip": "10.0.0.9"})),
            operation("/machine/network/interfaces/0/vip/ip", json!("10.0.0.9")),
        ] {
            assert_eq!(addresses(Talos, json!({"patches": [patch]})), ["spec.patches[0] 10.0.0.9"], "{patch}");
        }
        assert_eq!(addresses(K0s, json!({"vrrp": [{"virtualIPs": ["10.0.0.9/24"]}]})), ["spec.vrrp[0] 10.0.0.9"]);
    }

    #[test]
    fn what_cannot_be_read_is_an_unknown_address() {
        let bomb = (0..9).fold("cp_enable: &a0 [x, x]\n".to_owned(), |text, level| {
            text + &format!("k{level}: &a{} [{}]\n", level + 1, format!("*a{level},").repeat(9))
        });
        for content in [kube_vip("Pod", &ON.replace("10.0.0.9", "0.0.0.0")), "env: {cp_enable: 'true'".into(), bomb] {
            assert_eq!(addresses(Kubeadm, json!({"content": content})), ["spec.content ?"]);
        }
        let for_services = kube_vip("Pod", "{name: cp_enable, value: 'false'}, {name: address, value: 10.0.0.9}");
        assert_eq!(addresses(Kubeadm, json!({"content": for_services})), [""; 0]);
    }
}
