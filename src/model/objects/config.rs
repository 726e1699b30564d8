//! The ConfigMaps of CoreDNS, kube-proxy, the kubelet and kubeadm. Each may hold secrets, so only an outline is kept.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::Meta;
use super::arguments::{host, outline, parts};
use crate::model::{List, Map, Text};

api_structs! {
    ConfigMap {
        metadata: Meta,
        data: ConfigData,
    }

    ConfigData {
        /// Each plugin as `/cache` and each option as `/cache/prefetch`, separated by spaces.
        #[serde(rename = "Corefile", deserialize_with = "corefile_outline")]
        corefile: Text,
        #[serde(rename = "ClusterConfiguration", deserialize_with = "from_yaml", serialize_with = "to_yaml")]
        kubeadm: Option<Box<KubeadmConfig>>,
        #[serde(rename = "config.conf", deserialize_with = "from_yaml", serialize_with = "to_yaml")]
        kube_proxy: Option<ComponentConfig>,
        #[serde(deserialize_with = "from_yaml", serialize_with = "to_yaml")]
        kubelet: Option<ComponentConfig>,
    }

    ComponentConfig {
        feature_gates: Map<bool>,
    }

    /// What kubeadm writes the static pods from, at each upgrade.
    KubeadmConfig {
        api_version: Text,
        kubernetes_version: Text,
        api_server: KubeadmComponent,
        controller_manager: KubeadmComponent,
        scheduler: KubeadmComponent,
        etcd: KubeadmEtcd,
        dns: KubeadmComponent,
        /// kubeadm's own, which are not Kubernetes's.
        feature_gates: Map<bool>,
    }

    KubeadmEtcd {
        local: KubeadmComponent,
        external: ExternalEtcd,
    }

    ExternalEtcd {
        /// Their hosts.
        #[serde(deserialize_with = "hosts")]
        endpoints: List<Text>,
    }

    KubeadmComponent {
        image_tag: Text,
        #[serde(deserialize_with = "extra_args_outline")]
        extra_args: List<Text>,
    }
}

impl ConfigData {
    /// The names of the Corefile's plugins and options alike.
    pub fn corefile_words(&self) -> impl Iterator<Item = &str> {
        self.corefile.split([' ', '/'])
    }

    /// Each plugin of the Corefile by itself, and with each of its options.
    pub fn corefile_plugins(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let paths = self.corefile.split(' ').filter_map(|path| path.strip_prefix('/'));
        paths.map(|path| path.split_once('/').map_or((path, None), |(plugin, option)| (plugin, Some(option))))
    }
}

impl KubeadmComponent {
    pub fn flags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.extra_args.iter().map(|flag| parts(flag))
    }
}

/// A parser's error quotes the text, so none is passed on.
fn from_yaml<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let document = serde_saphyr::from_str_with_options(&String::deserialize(deserializer)?, options).ok();
    let read = document.and_then(|document| serde_json::from_value(without_nulls(document)).ok());
    read.ok_or_else(|| D::Error::custom("the configuration in it is not valid YAML of its kind"))
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    fields.into_iter().filter(|(_, field)| !field.is_null()).map(|(name, field)| (name, without_nulls(field))).collect()
}

/// JSON is YAML.
fn to_yaml<S: Serializer>(config: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&serde_json::to_string(config).map_err(serde::ser::Error::custom)?)
}

fn hosts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<Text>, D::Error> {
    Ok(Vec::<String>::deserialize(deserializer)?.iter().map(|url| Text::new(host(url))).collect())
}

/// kubeadm's v1beta3 has a map, v1beta4 a list of names and values, and a snapshot a list of outlines.
fn extra_args_outline<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<Text>, D::Error> {
    fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_default()
    }
    let args = Value::deserialize(deserializer)?;
    let of_map = args.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), text(value)));
    let of_list = (args.as_array().into_iter().flatten())
        .map(|arg| arg.as_str().map_or_else(|| (text(&arg["name"]), text(&arg["value"])), parts));
    let flag = |(name, value): (&str, &str)| outline(&format!("--{}", name.trim_start_matches('-')), value);
    Ok(of_map.chain(of_list).filter_map(flag).map(Text::from).collect())
}

/// As kubeadm reads it: a line's first word is a name, and the braces around it say of what.
fn corefile_outline<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
    let corefile = String::deserialize(deserializer)?;
    // A single line is what a snapshot stored.
    if !corefile.contains(['\n', '{']) {
        return Ok(corefile.into());
    }
    let is_name = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
    };
    let (mut depth, mut plugin, mut paths) = (0_usize, "", Vec::new());
    for line in corefile.lines() {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#')).peekable();
        while let Some(word) = words.next() {
            match (word, depth) {
                ("{", _) => depth += 1,
                ("}", _) => depth = depth.saturating_sub(1),
                (_, 1) => {
                    plugin = word;
                    paths.extend(is_name(word).then(|| format!("/{word}")));
                }
                (_, 2) if is_name(plugin) && is_name(word) => paths.push(format!("/{plugin}/{word}")),
                _ => {}
            }
            while !matches!(word, "{" | "}") && words.next_if(|argument| *argument != "{").is_some() {}
        }
    }
    Ok(paths.join(" ").into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn kept(data: Value) -> ConfigData {
        let kept = ConfigData::deserialize(data).unwrap();
        assert!(!json!(kept).to_string().contains("hunter2"), "{kept:?}");
        assert_eq!(ConfigData::deserialize(json!(kept)).unwrap(), kept, "a snapshot reads back the same");
        kept
    }

    #[test]
    fn a_corefile_is_reduced_to_its_plugins_and_their_options() {
        let corefile =
            "corp {\r\n\tk8s_external hunter2 # {\n # log\n  hosts {\n 192.0.2.1 hunter2\n ttl 5\n }\n}\n. { loop\n}";
        assert_eq!(kept(json!({"Corefile": corefile})).corefile, "/k8s_external /hosts /hosts/ttl /loop");
    }

    #[test]
    fn kubeadms_arguments_are_read_in_both_of_their_forms() {
        for args in
            ["{a: hunter2, feature-gates: A=true}", "[{name: a, value: hunter2}, {name: feature-gates, value: A=true}]"]
        {
            let yaml = format!("scheduler:\napiServer:\n  extraEnvs: [hunter2]\n  extraArgs: {args}\n");
            let config = kept(json!({"ClusterConfiguration": yaml})).kubeadm.unwrap();
            assert_eq!(Vec::from_iter(config.api_server.flags()), [("--a", ""), ("--feature-gates", "A=true")]);
        }
    }

    #[test]
    fn a_configuration_that_cannot_be_read_is_an_error_that_quotes_nothing() {
        for yaml in ["etcd: hunter2", "a: [hunter2"] {
            let error = ConfigData::deserialize(json!({"ClusterConfiguration": yaml})).unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
