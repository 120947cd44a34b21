//! The routes, and the check of their parameters.

use super::request::{Answer, Error, Request, fail, invalid, refuse};
use super::state::State;
use super::{
    access, agent, clone, config, cpu, create, destroy, download, inventory, life, pci, storage, tasks, upload,
};

type Handler = fn(&mut State, &Request) -> Answer;

/// Method and path, parameters, handler. `VM` and `ST` stand for the path of a VM and of a node's storage.
/// A parameter is optional unless it ends in `!`, and may name a format after a colon. `*` leaves them to the handler.
const ROUTES: &[(&str, &str, Handler)] = &[
    ("GET /version", "", inventory::version),
    ("GET /access/permissions", "path", access::permissions),
    ("GET /cluster/status", "", inventory::cluster_status),
    ("GET /cluster/resources", "type:vm|storage|node|sdn", inventory::resources),
    ("GET /cluster/nextid", "vmid:vmid", inventory::next_id),
    ("GET /cluster/ha/status/current", "", inventory::ha_status),
    ("GET /cluster/tasks", "", tasks::recent),
    ("GET /cluster/mapping/pci", "check-node", pci::list),
    ("GET /pools", "poolid", inventory::pools),
    ("GET /nodes", "", inventory::nodes),
    ("GET /nodes/{node}/status", "", inventory::node_status),
    ("GET /nodes/{node}/network", "type", inventory::network),
    ("GET /nodes/{node}/capabilities/qemu/cpu", "", cpu::list),
    ("GET /nodes/{node}/hardware/pci/{pci-id-or-mapping}/mdev", "", pci::mdev),
    ("GET /nodes/{node}/qemu", "full:bool", inventory::node_vms),
    ("GET /nodes/{node}/tasks", "source:archive|active|all vmid:vmid typefilter start:int limit:int", tasks::list),
    ("GET /nodes/{node}/tasks/{upid}/status", "", tasks::status),
    ("GET /nodes/{node}/tasks/{upid}/log", "start:int limit:int", tasks::log),
    ("GET /storage", "type", storage::list),
    ("GET /storage/{storage}", "", storage::read),
    (
        "POST /storage",
        "storage:storage! type! content nodes shared:bool disable:bool path server export options vgname thinpool pool \
         monhost username krbd:bool sparse:bool format mkdir:bool create-base-path:bool create-subdirs:bool",
        storage::create,
    ),
    (
        "PUT /storage/{storage}",
        "content nodes shared:bool disable:bool options pool monhost username krbd:bool sparse:bool format delete digest",
        storage::update,
    ),
    ("DELETE /storage/{storage}", "", storage::delete),
    ("GET /nodes/{node}/storage", "content enabled:bool format:bool storage", storage::on_node),
    ("GET ST/status", "", storage::status),
    ("GET ST/content", "content vmid:vmid", storage::content),
    ("DELETE ST/content/{volume}", "delay:int", storage::delete_volume),
    (
        "POST ST/upload",
        "content:iso|vztmpl|import! filename! checksum checksum-algorithm:sha1|sha256|sha512",
        upload::store,
    ),
    (
        "POST VM/clone",
        "newid:vmid! name:dns description pool snapname full:bool storage:storage format:raw|qcow2|vmdk target bwlimit:int",
        clone::start,
    ),
    (
        "POST ST/download-url",
        "content:iso|vztmpl|import! filename! url! checksum checksum-algorithm:md5|sha1|sha224|sha256|sha384|sha512 \
         compression:gz|lzo|zst|bz2 verify-certificates:bool",
        download::start,
    ),
    ("POST /nodes/{node}/qemu", "*", create::start),
    ("POST VM/template", "disk", create::template),
    ("GET VM/config", "current:bool snapshot", config::read),
    ("GET VM/snapshot", "", config::snapshots),
    ("GET VM/pending", "", config::pending),
    ("PUT VM/config", "*", config::write),
    ("POST VM/config", "*", config::write),
    ("PUT VM/resize", "disk! size! digest", config::resize),
    ("GET VM/status/current", "", life::status),
    ("POST VM/status/start", "timeout:int", life::start),
    ("POST VM/status/resume", "", life::resume),
    ("POST VM/status/stop", "timeout:int overrule-shutdown:bool keepActive:bool", life::stop),
    ("POST VM/status/shutdown", "timeout:int forceStop:bool keepActive:bool", life::shutdown),
    ("DELETE VM", "purge:bool destroy-unreferenced-disks:bool", destroy::start),
    ("GET VM/migrate", "target", life::migration_check),
    ("POST VM/migrate", "target! online:bool with-local-disks:bool targetstorage bwlimit:int", life::migrate),
    ("POST VM/agent/ping", "", agent::ping),
    ("GET VM/agent/network-get-interfaces", "", agent::interfaces),
    ("POST VM/agent/exec", "command! input-data", agent::exec),
    ("GET VM/agent/exec-status", "pid:int!", agent::exec_status),
];

pub(super) fn dispatch(state: &mut State, path: &str, mut request: Request) -> Answer {
    let found = ROUTES.iter().find_map(|(route, spec, handler)| {
        let pattern = route.strip_prefix(&request.method)?.trim_start();
        Some((capture(pattern, path)?, spec, handler))
    });
    let Some((captured, spec, handler)) = found else {
        return refuse(501, format!("Method '{} {path}' not implemented", request.method));
    };
    if let Some((_, node)) = captured.iter().find(|(name, _)| name == "node") {
        match state.nodes.get(node) {
            None => return fail(format!("hostname lookup '{node}' failed - failed to get address info for: {node}")),
            Some(known) if !known.online => return refuse(595, "No route to host"),
            Some(_) => {}
        }
    }
    if let Some((name, id)) = captured.iter().find(|(name, _)| name == "vmid") {
        check_format(name, id, "vmid")?;
    }
    request.parameters.retain(|parameter| !captured.contains(parameter));
    if *spec != "*" {
        check(&request, spec)?;
    }
    request.parameters.extend(captured);
    handler(state, &request)
}

fn capture(pattern: &str, path: &str) -> Option<Vec<(String, String)>> {
    let pattern = pattern.replace("VM", "/nodes/{node}/qemu/{vmid}").replace("ST", "/nodes/{node}/storage/{storage}");
    let expected: Vec<_> = pattern.split('/').collect();
    // A volume's name has slashes of its own.
    let limit = if pattern.ends_with("{volume}") { expected.len() } else { usize::MAX };
    let given: Vec<_> = path.trim_end_matches('/').splitn(limit, '/').collect();
    let mut captured = Vec::new();
    for (expected, given) in expected.iter().zip(&given) {
        match expected.strip_prefix('{') {
            Some(name) => captured.push((name.trim_end_matches('}').into(), (*given).into())),
            None if expected == given => {}
            None => return None,
        }
    }
    (expected.len() == given.len()).then_some(captured)
}

fn check(request: &Request, spec: &str) -> Result<(), Error> {
    let mut known = Vec::new();
    for entry in spec.split_whitespace() {
        let typed = entry.trim_end_matches('!');
        let (name, format) = typed.split_once(':').unwrap_or((typed, ""));
        known.push(name);
        match request.get(name) {
            Some(value) => check_format(name, value, format)?,
            None if entry.ends_with('!') => return invalid(name, "property is missing and it is not optional"),
            None => {}
        }
    }
    request
        .parameters
        .iter()
        .find(|(name, _)| !known.contains(&name.as_str()))
        .map_or(Ok(()), |(name, _)| unknown(name))
}

/// Checks a property string against a list of names and formats as in [`ROUTES`]. An entry without a name is `main`.
pub(super) fn check_properties(key: &str, list: &str, main: &str, spec: &str) -> Result<(), Error> {
    let mut seen = Vec::new();
    for entry in list.split(',').filter(|entry| !entry.is_empty()) {
        let (name, value) = entry.split_once('=').unwrap_or((main, entry));
        if seen.contains(&name) {
            return invalid(key, format!("invalid format - duplicate key in comma-separated list property: {name}"));
        }
        seen.push(name);
        let mut known = spec.split_whitespace().map(|entry| entry.split_once(':').unwrap_or((entry, "")));
        let checked = match known.find(|(known, _)| *known == name) {
            Some((_, format)) => check_format(name, value, format),
            None => unknown(name),
        };
        if let Some((_, problem)) = checked.err().and_then(|error| error.parameter) {
            return invalid(key, format!("invalid format - format error\n{key}.{name}: {problem}"));
        }
    }
    Ok(())
}

pub(super) fn unknown<T>(name: &str) -> Result<T, Error> {
    invalid(name, "property is not defined in schema and the schema does not allow additional properties")
}

pub(super) fn check_format(name: &str, value: &str, format: &str) -> Result<(), Error> {
    let is_word = |word: &str, inner: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric();
        word.starts_with(is_plain) && word.ends_with(is_plain) && word.chars().all(|c| is_plain(c) || inner.contains(c))
    };
    let range = format.split_once("..").and_then(|(low, high)| Some(low.parse::<u32>().ok()?..=high.parse().ok()?));
    let problem = match format {
        // A boolean inside a property string, where words count too.
        "switch" if !matches!(value, "0" | "1" | "on" | "off" | "yes" | "no" | "true" | "false") => {
            format!("type check ('boolean') failed - got '{value}'")
        }
        "id" if value.len() < 2
            || !value.starts_with(|c: char| c.is_ascii_alphabetic())
            || !value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) =>
        {
            format!("invalid format - invalid configuration ID '{value}'")
        }
        "bool" if !matches!(value, "0" | "1") => format!("type check ('boolean') failed - got '{value}'"),
        "int" if value.parse::<u32>().is_err() => format!("type check ('integer') failed - got '{value}'"),
        "vmid" if !value.parse().is_ok_and(|id: u32| (100..1_000_000_000).contains(&id)) => {
            "invalid format - value does not look like a valid VM ID".into()
        }
        "dns" if !value.split('.').all(|label| is_word(label, "-")) => {
            "invalid format - value does not look like a valid DNS name".into()
        }
        "storage" if value.len() < 2 || !is_word(value, "._-") || value.starts_with(|c: char| c.is_ascii_digit()) => {
            format!("invalid format - storage ID '{value}' contains illegal characters")
        }
        _ if format.contains('|') && !format.split('|').any(|choice| choice == value) => {
            format!("value '{value}' does not have a value in the enumeration '{}'", format.replace('|', ", "))
        }
        _ if range.is_some_and(|range| !value.parse().is_ok_and(|number: u32| range.contains(&number))) => {
            format!("value must be between {}", format.replace("..", " and "))
        }
        _ if name == "description" && value.len() > 8192 => "value may only be 8192 characters long".into(),
        _ => return Ok(()),
    };
    invalid(name, problem)
}
