//! The pod of a job's worker, and the Service in front of a stream's.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{ContainerPort, Pod, PodSpec, Service};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use slatemill_control::Switchboard;
use slatemill_coordinator::{Cause, JOB_UID_LABEL};
use slatemill_crds::stream::Http;
use slatemill_crds::{Form, Job, Storage};
use slatemill_protocol::Place;

use crate::config::Config;
use crate::gate::AUDIENCE;
use crate::kinds::Needs;

/// The name of the container that runs the worker.
pub const CONTAINER: &str = "worker";
/// The annotation that tells a pod built from an older spec.
pub const TEMPLATE: &str = "slatemill.dev/template";

const USER: i64 = 65532;
const BIN: &str = "/slatemill/bin";
const FILES: &str = "/slatemill/files";
const SCRATCH: &str = "/slatemill/scratch";
const SECRETS: &str = "/var/run/slatemill/secrets";
const TOKEN: &str = "/slatemill/token";

/// The pod to run for `job`, or why there can be none.
pub fn worker<J: Job>(job: &J, needs: &Needs, config: &Config) -> Result<Pod, Cause> {
    let template = job
        .common()
        .parsed_pod_template()
        .map_err(|problem| Cause::new("InvalidSpec", problem.to_string()))?;
    let mut spec: PodSpec = typed(base(job, needs, config)?)?;
    spec.merge_from(template.spec.unwrap_or_default());
    // A worker's name stands for one process, so a container is never started twice.
    spec.restart_policy = Some("Never".into());
    if let Some(port) = config.observe.worker_port() {
        offer_port(&mut spec, typed(port)?);
    }

    let (theirs, mut metadata) = (template.metadata.unwrap_or_default(), owned_by(job));
    metadata.generate_name = Some(format!("{}-", label_value(&job.name_any(), 57)));
    metadata.labels = Some(theirs.labels.into_iter().chain(metadata.labels).flatten().collect());
    metadata.annotations = theirs.annotations;
    let mut pod = Pod { metadata, spec: Some(spec), status: None };
    let hash = xxhash_rust::xxh3::xxh3_64(json!(pod).to_string().as_bytes());
    pod.annotations_mut().insert(TEMPLATE.into(), format!("{hash:016x}"));
    // Under `--cascade=foreground` the garbage collector would delete an owned pod before it could clean up.
    if job.finalizers().iter().any(|finalizer| finalizer == "foregroundDeletion") {
        pod.metadata.owner_references = None;
    }
    Ok(pod)
}

/// Declares a port that the worker can do without, unless that could keep the pod from running. On the host's network
/// a declared port allows one pod to a node.
fn offer_port(spec: &mut PodSpec, port: ContainerPort) {
    let mut declared = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let is_taken =
        declared.any(|other| other.name == port.name || other.container_port == port.container_port);
    let worker = spec.containers.iter_mut().find(|container| container.name == CONTAINER);
    if let Some(worker) = worker.filter(|_| !is_taken && spec.host_network != Some(true)) {
        worker.ports.get_or_insert_default().push(port);
    }
}

/// Asks the scheduler to keep a pod off `nodes` if it can.
pub fn avoid(pod: &mut Pod, nodes: &[&str]) -> Result<(), Cause> {
    if !nodes.is_empty() {
        let elsewhere =
            nodes.iter().map(|node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]}));
        let term = typed(json!({"weight": 100, "preference": {"matchFields": Vec::from_iter(elsewhere)}}))?;
        let affinity = pod.spec.get_or_insert_default().affinity.get_or_insert_default();
        let preferred = &mut affinity
            .node_affinity
            .get_or_insert_default()
            .preferred_during_scheduling_ignored_during_execution;
        preferred.get_or_insert_default().push(term);
    }
    Ok(())
}

/// The Service for `http.expose`. It has the job's name, as far as a Service's name can.
pub fn service<J: Job>(job: &J) -> Result<Service, Cause> {
    let name = label_value(&job.name_any(), 63).replace('.', "-");
    let metadata = ObjectMeta { name: Some(name), ..owned_by(job) };
    let spec =
        json!({"selector": {JOB_UID_LABEL: job.uid()}, "ports": [{"name": "http", "port": Http::PORT}]});
    Ok(Service { metadata, spec: Some(typed(spec)?), status: None })
}

fn owned_by<J: Job>(job: &J) -> ObjectMeta {
    let labels = [
        ("app.kubernetes.io/managed-by", "slatemill".into()),
        ("slatemill.dev/job", label_value(&job.name_any(), 63)),
        (JOB_UID_LABEL, job.uid().unwrap_or_default()),
    ];
    ObjectMeta {
        namespace: job.namespace(),
        labels: Some(BTreeMap::from(labels.map(|(name, value)| (name.into(), value)))),
        owner_references: Some(Vec::from_iter(job.controller_owner_ref(&()))),
        ..ObjectMeta::default()
    }
}

/// The start of a name, cut so that it is still valid.
fn label_value(name: &str, length: usize) -> String {
    name[..name.floor_char_boundary(length)].trim_end_matches(['-', '.']).into()
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T, Cause> {
    serde_json::from_value(value)
        .map_err(|error| Cause::new("InvalidSpec", format!("cannot build the pod: {error}")))
}

/// The pod's spec before `podTemplate`. It meets the restricted pod standard.
fn base<J: Job>(job: &J, needs: &Needs, config: &Config) -> Result<Value, Cause> {
    let (spec, http) = (job.common(), needs.http.as_ref());
    let confined = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let pull_policy = Some(&config.worker_pull_policy).filter(|policy| !policy.is_empty());
    let token =
        json!({"serviceAccountToken": {"audience": AUDIENCE, "path": "token", "expirationSeconds": 3600}});
    let mut volumes = vec![
        ("slatemill-token", TOKEN, json!({"projected": {"sources": [token]}})),
        ("slatemill-scratch", SCRATCH, json!({"emptyDir": {}})),
    ];
    if !spec.files_from.is_empty() {
        let sources = spec.files_from.iter().map(|from| json!({"configMap": {"name": from.config_map}}));
        volumes.push(("slatemill-files", FILES, json!({"projected": {"sources": Vec::from_iter(sources)}})));
    }
    // Optional, because a volume that cannot be mounted is explained only in an Event. The worker names the Secret.
    let secrets: Vec<_> = (needs.secrets.iter().enumerate())
        .map(|(index, name)| (format!("slatemill-secret-{index}"), format!("{SECRETS}/{name}"), name))
        .collect();
    for (volume, path, name) in &secrets {
        volumes.push((volume, path, json!({"secret": {"secretName": name, "optional": true}})));
    }
    let mut worker = json!({
        "name": CONTAINER,
        "image": spec.image.as_ref().unwrap_or(&config.worker_image),
        "imagePullPolicy": pull_policy.filter(|_| spec.image.is_none()),
        "env": environment(job, needs, config)?,
        "resources": spec.resources,
        "securityContext": confined,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let mut ports = Vec::new();
    if http.is_some_and(|http| http.expose) {
        ports.push(json!({"name": "http", "containerPort": Http::PORT}));
        worker["readinessProbe"] =
            json!({"httpGet": {"path": "/healthz", "port": Http::PORT}, "periodSeconds": 1});
    }
    worker["ports"] = ports.into_iter().collect();
    let mut installers = Vec::new();
    let brings_its_own = job.functions().iter().any(|(_, function)| matches!(function.form(), Form::Rust(_)));
    if spec.image.is_some() && !brings_its_own {
        let binary = format!("{BIN}/slatemill-worker");
        volumes.push(("slatemill-bin", BIN, json!({"emptyDir": {}})));
        worker["command"] = json!([binary]);
        installers.push(json!({
            "name": "install-worker",
            "image": config.worker_image,
            "imagePullPolicy": pull_policy,
            "args": ["install", binary],
            "resources": spec.resources,
            "securityContext": confined,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "slatemill-bin", "mountPath": BIN}],
        }));
    }
    worker["volumeMounts"] =
        volumes.iter().map(|(name, path, _)| json!({"name": name, "mountPath": path})).collect();
    let volumes = volumes.into_iter().map(|(name, _, mut volume)| {
        volume["name"] = name.into();
        volume
    });
    Ok(json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": installers,
        "containers": [worker],
        "volumes": Vec::from_iter(volumes),
    }))
}

fn environment<J: Job>(job: &J, needs: &Needs, config: &Config) -> Result<Vec<Value>, Cause> {
    let (spec, uid, http) = (job.common(), job.uid().unwrap_or_default(), needs.http.as_ref());
    let Storage { endpoint, bucket, region, credentials_secret } = config.storage_for(spec.storage.as_ref());
    let bucket = bucket.ok_or_else(|| {
        Cause::new("NoBucket", "no bucket: set spec.storage.bucket, or the chart's storage.bucket")
    })?;
    let interface = |http: &Http| if http.expose { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
    let place = Place {
        coordinator: format!("{}{}", config.url.trim_end_matches('/'), Switchboard::path(&uid)),
        token_file: format!("{TOKEN}/token").into(),
        root: format!("s3://{bucket}/"),
        work: format!("s3://{bucket}/_slatemill/jobs/{uid}/"),
        scratch: SCRATCH.into(),
        files: (!spec.files_from.is_empty()).then(|| FILES.into()),
        listen: http.map(|http| SocketAddr::from((interface(http), Http::PORT))),
        local_workers: None,
    };
    let plain = |name, value: &str| json!({"name": name, "value": value});
    let from = |name, source| json!({"name": name, "valueFrom": source});
    let secret = |name, secret: &str, key: &str, optional: bool| {
        from(name, json!({"secretKeyRef": {"name": secret, "key": key, "optional": optional}}))
    };
    let mut env = vec![
        plain(Place::VARIABLE, &json!(place).to_string()),
        from(Place::POD_NAME, json!({"fieldRef": {"fieldPath": "metadata.name"}})),
        from(Place::POD_IP, json!({"fieldRef": {"fieldPath": "status.podIP"}})),
        from(Place::POD_MEMORY, json!({"resourceFieldRef": {"resource": "limits.memory"}})),
    ];
    env.extend((!needs.secrets.is_empty()).then(|| plain("SLATEMILL_SECRETS", SECRETS)));
    env.extend(config.observe.worker_env(&bucket, &uid));
    env.extend(endpoint.map(|url| plain("AWS_ENDPOINT_URL_S3", &url)));
    env.extend(region.map(|region| plain("AWS_REGION", &region)));
    if let Some(name) = credentials_secret {
        let keys =
            [("AWS_ACCESS_KEY_ID", false), ("AWS_SECRET_ACCESS_KEY", false), ("AWS_SESSION_TOKEN", true)];
        env.extend(keys.map(|(key, optional)| secret(key, &name, key, optional)));
    }
    let tokens = http.into_iter().flat_map(|http| {
        [(Http::READ_TOKEN, &http.read_token_secret), (Http::WRITE_TOKEN, &http.write_token_secret)]
    });
    env.extend(tokens.filter_map(|(variable, name)| Some(secret(variable, name.as_ref()?, "token", false))));
    for variable in config.worker_env.iter().chain(&spec.env) {
        env.retain(|earlier| earlier["name"] != variable.name);
        env.push(json!(variable));
    }
    Ok(env)
}
