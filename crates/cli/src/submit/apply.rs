//! `kubectl apply`, with the same record of what was applied, so that the two can take turns on one object.

use axum::http::{Method, Request, header};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use slatemill_crds::MENDS_ANNOTATION;

use crate::cluster::{Cluster, JobKind};
use crate::error::{Error, usage};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// An object's annotations may hold 256 KiB in all. A larger document is applied with no record.
const LONGEST_RECORD: usize = 250 << 10;
const LONGEST_RECORDED_FILE: usize = 4 << 10;

pub struct ResourceKind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

/// Asks the cluster about the kind of a document that is no job.
pub async fn discover(cluster: &Cluster, document: &Value) -> Result<ResourceKind, Error> {
    let kind = GroupVersionKind::try_from(TypeMeta::deserialize(document).map_err(Error::usage)?);
    let kind = kind.map_err(Error::usage)?;
    let (resource, capabilities) =
        pinned_kind(&cluster.client, &kind).await.map_err(|error| match error {
            kube::Error::Discovery(_) | kube::Error::Api(_) => {
                usage!("cannot apply a {} of {}: {error}", kind.kind, kind.api_version())
            }
            other => cluster.failure(format_args!("cannot apply a {}", kind.kind))(other),
        })?;
    Ok(ResourceKind { resource, is_namespaced: capabilities.scope == Scope::Namespaced })
}

/// Creates the object or patches it. A field that the cluster does not know is refused, never dropped.
pub async fn apply(
    cluster: &Cluster,
    kind: &ResourceKind,
    mut document: Value,
) -> Result<DynamicObject, Error> {
    let api = if kind.is_namespaced {
        document["metadata"]["namespace"] = cluster.namespace.as_str().into();
        Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &cluster.namespace, &kind.resource)
    } else {
        Api::all_with(cluster.client.clone(), &kind.resource)
    };
    let name = document["metadata"]["name"].as_str().map(String::from);
    let title = name.as_deref().or(document["metadata"]["generateName"].as_str()).unwrap_or_default();
    let doing = format!("cannot apply {} {title}", kind.resource.kind);
    let (mut method, mut path, mut media) = (Method::POST, api.resource_url().to_owned(), "application/json");
    if let Some(name) = name {
        record(&mut document);
        if let Some(earlier) = api.get_opt(&name).await.map_err(cluster.failure(&doing))? {
            let last =
                earlier.annotations().get(LAST_APPLIED).and_then(|last| serde_json::from_str(last).ok());
            remove_dropped(&mut document, &last.unwrap_or_default());
            (method, path, media) = (Method::PATCH, format!("{path}/{name}"), "application/merge-patch+json");
        }
    }
    let request = request(method, &path, "", media, &document)?;
    cluster.client.request(request).await.map_err(cluster.failure(doing))
}

/// Asks whether the cluster would create this job, were its name free and its namespace there.
pub async fn dry_run(cluster: &Cluster, kind: JobKind, document: &Value) -> Result<(), Error> {
    let jobs = cluster.jobs(kind, false);
    let request = request(Method::POST, jobs.resource_url(), "&dryRun=All", "application/json", document)?;
    match cluster.client.request::<Value>(request).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() || status.is_not_found() => Ok(()),
        tried => tried.map(drop).map_err(cluster.failure("nothing was replaced")),
    }
}

fn request(
    method: Method,
    path: &str,
    query: &str,
    media: &str,
    document: &Value,
) -> Result<Request<Vec<u8>>, Error> {
    Request::builder()
        .method(method)
        .uri(format!("{path}?fieldManager=slatemill&fieldValidation=Strict{query}"))
        .header(header::CONTENT_TYPE, media)
        .body(document.to_string().into_bytes())
        .map_err(|error| usage!("cannot apply {path}: {error}"))
}

/// Notes in a document's annotations what it holds. A job file's `metadata` has been checked to be a mapping.
fn record(document: &mut Value) {
    let annotations = &mut document["metadata"]["annotations"];
    if !annotations.is_object() {
        *annotations = json!({});
    }
    annotations.as_object_mut().map(|annotations| annotations.remove(LAST_APPLIED));
    let mut record = document.clone();
    // No file has it, and a later patch must not remove it.
    record["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(MENDS_ANNOTATION));
    // The record serves to find what was removed, for which a name is enough, and every write of status stores it again.
    if let Some(Value::Object(files)) = record.pointer_mut("/spec/files") {
        let is_long =
            |text: &&mut Value| text.as_str().is_some_and(|text| text.len() > LONGEST_RECORDED_FILE);
        files.values_mut().filter(is_long).for_each(|text| *text = "".into());
    }
    let record = Some(record.to_string()).filter(|record| record.len() <= LONGEST_RECORD);
    document["metadata"]["annotations"][LAST_APPLIED] = record.unwrap_or_else(|| "{}".into()).into();
}

/// Makes `document` a merge patch that removes the fields that were `last` applied and that it no longer has.
fn remove_dropped(document: &mut Value, last: &Value) {
    let (Some(fields), Some(last)) = (document.as_object_mut(), last.as_object()) else { return };
    for (name, last) in last {
        remove_dropped(fields.entry(name).or_insert(Value::Null), last);
    }
}
