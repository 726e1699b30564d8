//! How the nodes' scripts read k3s's and RKE2's config files, in a real shell.

use crate::drivers::script::Script;
use crate::drivers::testing::output_of;

/// Each value in force, as `key=value`, with the keys in order.
fn entries(files: &[(&str, &str)]) -> String {
    const READ: &[&str] = &[
        include_str!("../../../assets/scripts/k3s/settings.sh"),
        r#"CONFIG=$1/config.yaml; config_entries | sort -s -k 1,1 | cut -f 1,2 | tr '\t\n' '=|'"#,
    ];
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("config.yaml.d")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
    output_of(&Script::new("test", READ).arg(directory.path().display()))
}

#[test]
fn every_style_of_yaml_gives_the_same_settings() {
    for text in [
        "---\n# server: no\nserver: https://a:6443 # why\nx-arg:\n- a=b,c\n  # - no\n- 'd #e'\n",
        "\"server\": \"https://a:6443\"\r\n\"x-arg\":\r\n  - \"a=b,c\"\r\n  - \"d #e\" # why\r\n",
        "  server: https://a:6443\n  x-arg: [ \"a=b,c\", # why\n    'd #e' ]",
        "server: >-\n  https://a:6443\nx-arg: # why\n  - a=b,c\n  - \"d #e\"",
        "{\n  \"server\": \"https://a:6443\",\n  \"x-arg\": [\n    \"a=b,c\",\n    \"d #e\"\n  ]\n}",
        r#"{"server":"https://a:6443","x-arg":["a=b,c","d #e"]}"#,
        "{server: https://a:6443, x-arg: ['a=b,c', 'd #e']}",
    ] {
        assert_eq!(entries(&[("config.yaml", text)]), "server=https://a:6443|x-arg=a=b,c|x-arg=d #e|", "{text}");
    }
}

#[test]
fn a_later_file_replaces_a_key_unless_it_adds_to_it() {
    let files = [
        ("config.yaml", "a: [1]\nb: 1\nc: 1"),
        ("config.yaml.d/10.yml", "a: [2]\nb+: 2\nc: []"),
        ("config.yaml.d/20.yaml", "a: [3]"),
        ("config.yaml.d/30.yaml.bak", "a: [4]"),
    ];
    assert_eq!(entries(&files), "a=3|b=1|b=2|");
    assert_eq!(entries(&[]), "");
}
