//! What the dashboard shows of a spec. It picks names and paths, so `env`, `files` and `args` never reach the page.

use std::any::Any;

use serde::Serialize;
use serde_json::{Value, json};
use slatemill_crds::stream::Window;
use slatemill_crds::{Form, Function, Job, MapReduceJob, StreamJob, StreamJobSpec};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    /// A batch job's input, functions and output in order, or a stream's sources, steps and sinks.
    nodes: Vec<Node>,
    pub savepoints: Vec<String>,
    pub has_reuse: bool,
    /// The `max` of a `repeat` that is meant to end by its `until`.
    pub round_limit: Option<u32>,
}

#[derive(Debug, Serialize)]
struct Node {
    role: &'static str,
    name: String,
    detail: String,
    /// The streams that it reads.
    from: Vec<String>,
    /// A step's windows, in words.
    window: Option<String>,
}

impl Node {
    fn new(role: &'static str, name: &str, detail: String) -> Self {
        Self { role, name: name.into(), detail, from: Vec::new(), window: None }
    }
}

impl Outline {
    pub(crate) fn of(job: &impl Job) -> Self {
        let job = job as &dyn Any;
        let batch = job.downcast_ref().map(Self::of_batch);
        batch.or(job.downcast_ref().map(|job: &StreamJob| Self::of_stream(&job.spec))).unwrap_or_default()
    }

    pub(crate) fn has_updater(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node.role == "update" && node.name == name)
    }

    fn of_batch(job: &MapReduceJob) -> Self {
        let spec = &job.spec;
        let named = spec.inputs.iter().map(|named| (&named.name[..], &named.input));
        let inputs = spec.input.iter().map(|input| ("input", input)).chain(named);
        let mut nodes =
            Vec::from_iter(inputs.map(|(name, input)| Node::new("input", name, place(&json!(input)))));
        let own = job.functions().into_iter().filter(|_| spec.steps.is_empty());
        nodes.extend(own.map(|(field, function)| {
            Node::new("function", field.trim_start_matches("spec."), label(function))
        }));
        nodes.extend(spec.steps.iter().map(|step| {
            let functions = Vec::from_iter(step.functions().map(|(_, function)| label(function))).join(", ");
            Node { from: step.from.clone(), ..Node::new("step", &step.name, functions) }
        }));
        nodes.extend(spec.output.iter().map(|output| Node::new("output", "output", output.path.clone())));
        nodes.extend(spec.outputs.iter().map(|named| Node {
            from: vec![named.from.clone()],
            ..Node::new("output", &named.output.path, String::new())
        }));
        let round_limit =
            spec.repeat.as_ref().filter(|repeat| repeat.until.is_some()).map(|repeat| repeat.max);
        Self { nodes, has_reuse: spec.reuse.is_some(), round_limit, ..Self::default() }
    }

    fn of_stream(spec: &StreamJobSpec) -> Self {
        let sources =
            spec.sources.iter().map(|source| Node::new("source", &source.name, place(&json!(source))));
        let steps = spec.steps.iter().map(|step| {
            let role = if step.is_stateful() { "update" } else { "map" };
            let function = step.update.as_ref().or(step.map.as_ref()).map(label);
            let function =
                function.unwrap_or_else(|| if step.join.is_some() { "join" } else { "select" }.into());
            let window = step.window.as_ref().map(describe);
            Node { from: step.inputs().cloned().collect(), window, ..Node::new(role, &step.name, function) }
        });
        let sinks = spec.sinks.iter().map(|sink| Node {
            from: vec![sink.from.clone()],
            ..Node::new("sink", &sink.label(), String::new())
        });
        Self {
            nodes: sources.chain(steps).chain(sinks).collect(),
            savepoints: spec.state.savepoints.clone(),
            ..Self::default()
        }
    }
}

/// A command shows as its program alone, since its arguments may hold anything.
fn label(function: &Function) -> String {
    match function.form() {
        Form::Builtin(name) => format!("builtin {name}"),
        Form::Sql(_) => "sql".into(),
        Form::Rust(name) => format!("rust {name}"),
        Form::Python(target) => format!("python {target}"),
        Form::Command(words) => format!("command {}", words.first().map_or("", String::as_str)),
    }
}

fn describe(Window { size, every, time_zone, gap }: &Window) -> String {
    let parts = [
        size.map(|size| size.to_string()),
        every.map(|every| format!("every {every}")),
        gap.map(|gap| format!("sessions with a gap of {gap}")),
        time_zone.as_ref().map(|zone| format!("in {zone}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// Where an input or a source is.
fn place(connector: &Value) -> String {
    let text = |pointer| connector.pointer(pointer).and_then(Value::as_str);
    if let Some(paths) = connector["paths"].as_array().filter(|paths| !paths.is_empty()) {
        let more = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
        return format!("{}{more}", text("/paths/0").unwrap_or_default());
    }
    (text("/files/path").map(String::from))
        .or(text("/kafka/topic").map(|topic| format!("kafka {topic}")))
        .or(text("/slates/step").map(|step| format!("slates of {step}")))
        .unwrap_or_else(|| "http".into())
}
