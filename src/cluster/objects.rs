//! Reading and changing one whole object of any kind, as a fix does.

use http::Method;
use serde_json::{Value, json};

use super::api::ApiRequest;
use super::{ApiError, ApiPath, Cluster};
use crate::model::relief::Patch;
use crate::model::{Kind, ObjectRef};

/// An object's place, and what is there now.
#[derive(Clone, Debug)]
pub struct Found {
    collection: ApiPath,
    path: ApiPath,
    /// `Null` if there is none.
    pub object: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Patch(Value),
    Delete,
    /// With no grace period.
    ForceDelete,
    Create(Value),
}

impl Cluster {
    /// It lists by name, so that a viewer's role is enough.
    pub async fn find(&self, object: &ObjectRef) -> Result<Found, ApiError> {
        let unserved = || ApiError::Status { code: 404, message: format!("{} is not served", object.kind).into() };
        let resource = Kind::named(&object.kind).ok_or_else(unserved)?.resource();
        for version in resource.versions {
            let collection = ApiPath::of_resource(resource.group, version, resource.plural, &object.namespace);
            let Some(list) = self.get(&collection.only(&object.name)).await? else { continue };
            let mut found = list["items"][0].clone();
            if found.is_object() {
                found["apiVersion"] = json!([resource.group, version].join("/").trim_start_matches('/'));
                found["kind"] = json!(resource.kind);
            }
            return Ok(Found { path: collection.join(&object.name), collection, object: found });
        }
        Err(unserved())
    }

    /// It holds only for the object as it was found. A patch and a create give the object as it then is.
    pub async fn write(&self, found: &Found, write: &Write) -> Result<Value, ApiError> {
        self.api.json(&request(found, write, false)).await
    }

    /// The same through validation and admission, with nothing stored.
    pub async fn try_write(&self, found: &Found, write: &Write) -> Result<Value, ApiError> {
        let mut answer = self.api.json(&request(found, write, true)).await?;
        if answer.is_object() && found.object.is_object() {
            ["apiVersion", "kind"].into_iter().for_each(|field| answer[field] = found.object[field].clone());
        }
        Ok(answer)
    }

    /// Patches the object as it is now, again after a conflict, and says what that did. Nothing for nothing to do.
    pub async fn patch_afresh(
        &self,
        object: &ObjectRef,
        patch: impl Fn(&Value) -> Option<Patch>,
    ) -> Result<Option<String>, ApiError> {
        let mut tries = 0;
        loop {
            let found = self.find(object).await?;
            let Some(Patch { patch, what }) = patch(&found.object) else { return Ok(None) };
            match self.write(&found, &Write::Patch(patch)).await {
                Err(error) if error.code() == Some(409) && tries < super::writes::TRIES_AFTER_CONFLICT => tries += 1,
                outcome => return outcome.map(|_| Some(what)),
            }
        }
    }
}

fn request(found: &Found, write: &Write, is_dry_run: bool) -> ApiRequest {
    let meta = &found.object["metadata"];
    let pins = json!({"uid": meta["uid"], "resourceVersion": meta["resourceVersion"]});
    let (method, path, body) = match write {
        Write::Patch(patch) => {
            let mut patch = patch.clone();
            ["uid", "resourceVersion"].into_iter().for_each(|pin| patch["metadata"][pin] = pins[pin].clone());
            (Method::PATCH, &found.path, patch)
        }
        Write::Delete | Write::ForceDelete => {
            // A delete that has a body ignores its query.
            let options = json!({
                "preconditions": pins,
                "propagationPolicy": "Background",
                "gracePeriodSeconds": (*write == Write::ForceDelete).then_some(0),
                "dryRun": is_dry_run.then_some(["All"]),
            });
            (Method::DELETE, &found.path, options)
        }
        Write::Create(object) => (Method::POST, &found.collection, object.clone()),
    };
    ApiRequest::write(method, if is_dry_run { path.as_dry_run() } else { path.clone() }, &body)
}
