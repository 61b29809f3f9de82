//! The CRDs as they are installed: what the types derive, and what concerns a job's spec and status together.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{MapReduceJob, ScheduledMapReduceJob, StreamJob, schema};

/// The `observedGeneration` of a job that no operator has seen. With no status at all, kstatus takes a job for done.
pub const UNOBSERVED: i64 = -1;

const HAS_FINISHED: &str = "oldSelf.?status.?completionTime.hasValue()";
const IS_PLANNED: &str = "oldSelf.?status.?tasks.?plan.?done.hasValue()";

/// The CRD of `MapReduceJob`.
pub fn batch() -> Value {
    let begun = format!("{HAS_FINISHED} || {IS_PLANNED}");
    complete(json!(MapReduceJob::crd()), &begun, "has begun", &["image", "env", "storage.bucket"])
}

/// The CRD of `StreamJob`.
pub fn stream() -> Value {
    let code = ["image", "env", "files", "filesFrom", "storage.bucket"];
    let graph = ["sources", "steps", "sinks", "delivery", "eventTime", "onError", "maxHops"];
    complete(json!(StreamJob::crd()), HAS_FINISHED, "has finished", &[&code[..], &graph].concat())
}

/// The CRD of `ScheduledMapReduceJob`.
pub fn schedule() -> Value {
    let mut crd = json!(ScheduledMapReduceJob::crd());
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let longest = ScheduledMapReduceJob::LONGEST_NAME;
    root["x-kubernetes-validations"] = json!([{
        "rule": format!("size(self.metadata.name) <= {longest}"),
        "message": format!("a schedule's name has at most {longest} characters"),
    }]);
    root["properties"]["status"]["default"] = json!({"observedGeneration": UNOBSERVED});
    // What cannot change in a job can in a template.
    visit(root, &|schema| {
        if let Some(Value::Array(rules)) = schema.get_mut("x-kubernetes-validations") {
            rules.retain(|rule| !rule["rule"].as_str().is_some_and(|rule| rule.contains("oldSelf")));
        }
    });
    crd
}

/// A JSON Schema of one document of a job file, for editors. It leaves out the rules that are written in CEL.
pub fn json_schema() -> Value {
    let kinds = [batch(), stream(), schedule()].map(|mut crd| {
        let mut spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
        visit(&mut spec, &|schema| {
            if schema.contains_key("x-kubernetes-int-or-string") {
                schema.insert("type".into(), json!(["integer", "string"]));
            }
            if schema.contains_key("properties") && !schema.contains_key("x-kubernetes-preserve-unknown-fields") {
                schema.insert("additionalProperties".into(), false.into());
            }
            schema.retain(|keyword, _| !keyword.starts_with("x-") && !["format", "nullable"].contains(&&**keyword));
        });
        json!({
            "if": {"required": ["kind"], "properties": {"kind": {"const": crd["spec"]["names"]["kind"]}}},
            "then": {"required": ["spec"], "properties": {"apiVersion": {"const": "slatemill.dev/v1alpha1"}, "spec": spec}},
        })
    });
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Slatemill job file",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "properties": {"kind": {"type": "string", "examples": ["MapReduceJob", "StreamJob", "ScheduledMapReduceJob"]}},
        "allOf": kinds,
    })
}

/// Edits a schema and all that it contains.
fn visit(schema: &mut Value, edit: &impl Fn(&mut serde_json::Map<String, Value>)) {
    let Value::Object(schema) = schema else { return };
    for (keyword, inner) in schema.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(|field| visit(field, edit)),
            ("items" | "additionalProperties", inner) => visit(inner, edit),
            _ => {}
        }
    }
    edit(schema);
}

/// Adds the default status, and refuses edits to the spec's `fields` once `condition` holds.
fn complete(mut crd: Value, condition: &str, in_words: &str, fields: &[&str]) -> Value {
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root["properties"]["status"]["default"] = json!({"observedGeneration": UNOBSERVED});
    let rules = fields.iter().map(|field| {
        json!({
            "rule": format!("!({condition}) || ({})", schema::unchanged("self.spec", "oldSelf.spec", field)),
            "message": format!("spec.{field} cannot change once the job {in_words}; delete the job and apply it again"),
        })
    });
    root["x-kubernetes-validations"] = rules.collect();
    crd
}
