//! Applies a class's inline patches to one template.

use std::sync::Arc;

use serde_json::Value;

use super::budget::Budget;
use super::class::{InlinePatch, Operation, ParsedClass, Use, selects};
use super::error::{Error, Result, fails};
use super::expansion::{Cause, Fault, Faults, Write};
use super::pointer::{Absent, Applied, Op, Pointer, below};
use super::scope::{Evaluated, Scope};
use crate::api::class::TemplateRef;
use crate::api::{FieldPath, field, names};
use crate::text::{listed, quoted};

/// Fields that the API server or a webhook fills in, in our templates, CAPMOX's and kubeadm's. A patch finds them there
/// although no file has them.
const DEFAULTED: [&str; 12] = [
    "externalManagedControlPlane",
    "format",
    "full",
    "imagePullPolicy",
    "matchPolicy",
    "metric",
    "model",
    "name",
    "optional",
    "rollout",
    "rolloutStrategy",
    "zone",
];

pub struct Patcher<'a> {
    pub reference: &'a TemplateRef,
    pub used: Use<'a>,
    pub scope: &'a Scope<'a>,
    /// Where a failure is reported that no variable caused.
    pub class_field: FieldPath,
    /// Without it, patches can still fail for their values.
    pub template: Option<Value>,
    pub writes: Vec<Write>,
    pub faults: &'a mut Faults,
    pub budget: &'a mut Budget,
}

impl Patcher<'_> {
    pub fn apply(&mut self, class: &ParsedClass) {
        let all = class.patches.iter().try_for_each(|patch| self.patch(patch, class.has_external_patch));
        if all.is_err() || class.has_external_patch {
            self.writes.push(Write::doubt(""));
        }
    }

    /// Fails only when the budget is spent.
    fn patch(&mut self, patch: &InlinePatch, has_external: bool) -> Result<()> {
        let selectors =
            patch.definitions.iter().map(|(selector, _)| &selector.match_resources.machine_deployment_class);
        self.budget.steps(1 + selectors.map(|class| 1 + class.names.len()).sum::<usize>())?;
        let (reference, used) = (self.reference, self.used);
        let mut selected =
            patch.definitions.iter().filter(|(selector, _)| selects(selector, reference, used)).peekable();
        if selected.peek().is_none() {
            return Ok(());
        }
        let (is_enabled, certain) = match patch.enabled_if.as_ref().map(|it| self.scope.render(it, self.budget)) {
            None => (true, true),
            Some(Evaluated { value: Ok(value), certain, .. }) => (value == true, certain),
            Some(failed) => {
                self.report(patch, "its `enabledIf`", &failed, true);
                (false, false)
            }
        };
        if !is_enabled && certain {
            return Ok(());
        }
        for Operation { action, source } in selected.flat_map(|(_, operations)| operations) {
            let Some((op, pointer)) = action else {
                self.budget.steps(4)?;
                self.writes.push(Write::doubt(""));
                continue;
            };
            self.budget.steps(4 + (1 + self.writes.len()) * (1 + pointer.text.len() / 64))?;
            if !is_enabled {
                self.doubt(patch, *op, pointer);
                continue;
            }
            match self.scope.evaluate(source, self.budget) {
                Evaluated { value: Ok(value), cause, certain: is_sure } => {
                    // Not certain, since the field may have a default, and a later patch may overwrite it.
                    if *op != Op::Remove && holds_null(&value) {
                        let value = fails("gives a null, which the API server refuses from Cluster API");
                        let null = Evaluated { value, cause: cause.clone(), certain: false };
                        self.report(patch, &format!("its value for {}", shown(&pointer.text)), &null, false);
                    }
                    let write = Write {
                        pointer: pointer.text.clone(),
                        patch: Some(patch.name.clone()),
                        cause,
                        certain: is_sure,
                    };
                    // An external patch may have made the place that this one needs.
                    self.operate(patch, *op, pointer, value, write, certain && !has_external)?;
                    if !certain {
                        self.doubt(patch, *op, pointer);
                    }
                }
                failed => {
                    self.report(patch, &format!("its value for {}", shown(&pointer.text)), &failed, certain);
                    self.doubt(patch, *op, pointer);
                }
            }
        }
        Ok(())
    }

    fn operate(
        &mut self,
        patch: &InlinePatch,
        op: Op,
        pointer: &Pointer,
        value: Value,
        mut write: Write,
        may_fail: bool,
    ) -> Result<()> {
        let Some(template) = &mut self.template else { return Ok(()) };
        let is_stored = template["metadata"]["uid"].is_string();
        // Where a list may be longer than it seems, an index may mean another item.
        let unsure_lists =
            self.writes.iter().filter(|write| !write.certain).filter_map(|it| it.pointer.strip_suffix("/-"));
        let mut entered =
            unsure_lists.filter(|list| below(&pointer.text, list).is_some_and(|it| !["", "/-"].contains(&it)));
        let unsure_list = entered.next().map(Write::doubt);
        self.budget.steps(template.pointer(pointer.parent()).and_then(Value::as_array).map_or(0, Vec::len) / 8)?;
        let is_defaulted =
            op == Op::Replace && DEFAULTED.iter().any(|name| pointer.text.rsplit('/').next() == Some(name));
        match pointer.apply(if is_defaulted { Op::Add } else { op }, template, value) {
            Ok(Applied::Field) => self.writes.push(write),
            Ok(Applied::Item(index)) => {
                let list = pointer.parent();
                if op != Op::Replace {
                    self.writes.retain_mut(|earlier| earlier.shift(list, index, op));
                }
                write.pointer = if op == Op::Remove { format!("{list}/-") } else { format!("{list}/{index}") };
                self.writes.push(write);
            }
            Err(absent) => {
                let in_doubt = self.writes.iter().any(|it| !it.certain && below(absent.pointer, &it.pointer).is_some());
                if may_fail && !in_doubt && unsure_list.is_none() && !DEFAULTED.contains(&absent.token) {
                    self.report_absent(patch, op, pointer, &absent, is_stored);
                }
                self.writes.push(Write { patch: write.patch, ..Write::doubt(absent.pointer) });
            }
        }
        self.writes.extend(unsure_list);
        // A negative index has no one place under which the write could be found again.
        if let Some((list, _)) = pointer.parent().split_once("/-") {
            self.writes.push(Write::doubt(list));
        }
        Ok(())
    }

    /// Marks what an operation changes if it happens, or with whatever value it has.
    fn doubt(&mut self, patch: &InlinePatch, op: Op, pointer: &Pointer) {
        let parent = self.template.as_ref().and_then(|template| template.pointer(pointer.parent()));
        let moves_items = op != Op::Replace && parent.is_some_and(Value::is_array) && !pointer.text.ends_with("/-");
        let place = if moves_items { pointer.parent() } else { &pointer.text };
        self.writes.push(Write { patch: Some(Arc::clone(&patch.name)), ..Write::doubt(place) });
    }

    fn report(&mut self, patch: &InlinePatch, part: &str, failed: &Evaluated, certain: bool) {
        let Err(Error::Fails(why)) = &failed.value else { return };
        let last = failed.cause.reads().last();
        let (field, hint) = match last.and_then(|read| read.field()) {
            Some(field) => (field, "correct the variable, or the patch in the class"),
            None if matches!(failed.cause, Cause::Rendered(_)) => {
                (self.class_field.clone(), "set the variables that the patch reads, or correct it in the class")
            }
            None => {
                (field!(spec.topology.variables), "set the variable, or give the patch an `enabledIf` in the class")
            }
        };
        let message = format!("the class's patch {} fails in {part}: {why}", quoted(&patch.name));
        self.faults.add(Fault { field, message, hint: Some(hint.into()), certain: certain && failed.certain });
    }

    fn report_absent(&mut self, patch: &InlinePatch, op: Op, pointer: &Pointer, absent: &Absent, is_stored: bool) {
        let TemplateRef { api_version, kind, name } = self.reference;
        let is_last = absent.pointer == pointer.text;
        let hint = match op {
            Op::Replace if is_last && absent.is_field => "use `op: add` in the class, which also replaces",
            _ => "correct the patch's path in the class, or put what it needs into the template",
        };
        // Another project's template may have defaults that we do not know, though hardly a list.
        let is_list = below(&pointer.text, absent.pointer).is_some_and(|rest| ["/-", "/0"].contains(&rest));
        let is_ours = api_version.starts_with(names::GROUP) && kind.starts_with("Proxmox");
        let message = format!(
            "the class's patch {} fails on {} {}, which has nothing to patch at {}",
            quoted(&patch.name),
            listed([kind.as_str()]),
            quoted(name),
            shown(absent.pointer),
        );
        let certain = is_stored || is_ours || is_list || !absent.is_field;
        self.faults.add(Fault { field: self.class_field.clone(), message, hint: Some(hint.into()), certain });
    }
}

/// A template that prints nothing gives one, and a server-side apply does not drop it.
fn holds_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(holds_null),
        Value::Array(items) => items.iter().any(holds_null),
        other => other.is_null(),
    }
}

/// Without the start that nearly all of them share, so that the end is not cut off.
fn shown(pointer: &str) -> String {
    quoted(pointer.strip_prefix("/spec/template/spec/").unwrap_or(pointer))
}
