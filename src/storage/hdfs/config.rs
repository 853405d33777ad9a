//! Hadoop's `core-site.xml` and `hdfs-site.xml`, read as Hadoop reads them.
//!
//! hdfs-native reads these files too, but passes silently over a missing folder, XInclude, `${name}`, `<final>` and
//! spaces around values. It is handed the properties found here, which take precedence over its own.

use std::collections::{HashMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node, ParsingOptions};

const SITE_FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";
const DEFAULT_NAMENODE_PORT: u16 = 8020;
const MAX_INCLUDE_DEPTH: usize = 8;
/// Hadoop's own limit on `${name}` substitutions in one value.
const MAX_SUBSTITUTIONS: usize = 20;

/// Errors are whole sentences for the user.
#[derive(Debug, Default)]
pub(super) struct HadoopConfig {
    dir: Option<PathBuf>,
    properties: HashMap<String, String>,
    final_names: HashSet<String>,
}

/// The NameNodes behind the authority of a URL.
#[derive(Debug, PartialEq)]
pub(super) enum NameNodes {
    One {
        address: String,
    },
    /// With `needs_resolving`, an address is a name in DNS for any number of routers.
    Nameservice {
        name: String,
        addresses: Vec<String>,
        needs_resolving: bool,
    },
}

impl HadoopConfig {
    /// Reads `dir`, else `$HADOOP_CONF_DIR`, else `$HADOOP_HOME/etc/hadoop` if that exists, else nothing.
    pub fn load(dir: Option<&Path>) -> Result<Self, String> {
        let from_env = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let dir = dir
            .map(Path::to_owned)
            .or_else(|| from_env("HADOOP_CONF_DIR"))
            .or_else(|| from_env("HADOOP_HOME").map(|home| home.join("etc/hadoop")).filter(|dir| dir.is_dir()));
        let mut config = Self { dir: dir.clone(), ..Self::default() };
        if let Some(dir) = dir {
            let files: Vec<_> = SITE_FILES.iter().map(|name| dir.join(name)).filter(|file| file.exists()).collect();
            if files.is_empty() {
                return Err(format!(
                    "found neither core-site.xml nor hdfs-site.xml in {}; set HADOOP_CONF_DIR or `hdfs.config_dir` to \
                     the folder that has them",
                    dir.display()
                ));
            }
            files.iter().try_for_each(|file| config.read_file(file, 0))?;
        }
        Ok(config)
    }

    /// Every property, with its references filled in where they are known.
    pub fn properties(&self) -> HashMap<String, String> {
        self.properties.iter().map(|(name, value)| (name.clone(), self.substitute(value))).collect()
    }

    pub fn uses_kerberos(&self) -> Result<bool, String> {
        Ok(self.get("hadoop.security.authentication")?.is_some_and(|method| !method.eq_ignore_ascii_case("simple")))
    }

    /// Where the properties came from, to end a sentence with.
    pub fn origin(&self) -> String {
        match &self.dir {
            Some(dir) => format!("the Hadoop configuration in {}", dir.display()),
            None => "the Hadoop configuration (there is none: set HADOOP_CONF_DIR or `hdfs.config_dir`)".to_owned(),
        }
    }

    /// An empty `authority` means the default file system.
    pub fn namenodes(&self, authority: &str) -> Result<NameNodes, String> {
        let name = if authority.is_empty() { self.default_authority()? } else { authority.to_owned() };
        if name.contains(':') {
            return Ok(NameNodes::One { address: name });
        }
        let ids = self.get(&format!("dfs.ha.namenodes.{name}"))?.unwrap_or_default();
        let ids = comma_separated(&ids);
        let addresses = ids.map(|id| self.require(&format!("dfs.namenode.rpc-address.{name}.{id}")));
        let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
        if addresses.is_empty() {
            return Ok(NameNodes::One { address: self.only_address(&name)? });
        }
        let needs_resolving = self.get(&format!("dfs.client.failover.resolve-needed.{name}"))?;
        let needs_resolving = needs_resolving.is_some_and(|value| value.eq_ignore_ascii_case("true"));
        Ok(NameNodes::Nameservice { name, addresses, needs_resolving })
    }

    /// Only `fs.defaultFS` vouches that a name with no port is a host. Any other is more likely a mistyped nameservice.
    fn only_address(&self, name: &str) -> Result<String, String> {
        let key = format!("dfs.namenode.rpc-address.{name}");
        if comma_separated(&self.get("dfs.nameservices")?.unwrap_or_default()).any(|service| service == name) {
            return self.require(&key);
        }
        match self.get(&key)? {
            Some(address) => Ok(address),
            None if self.default_authority().is_ok_and(|default| default == name) => {
                Ok(format!("{name}:{DEFAULT_NAMENODE_PORT}"))
            }
            None => Err(format!(
                "`{name}` has no port, as in hdfs://{name}:{DEFAULT_NAMENODE_PORT}/, and is not a nameservice in {}",
                self.origin()
            )),
        }
    }

    fn default_authority(&self) -> Result<String, String> {
        let url = self.require("fs.defaultFS")?;
        match url.strip_prefix("hdfs://").and_then(|rest| rest.split('/').next()) {
            Some(authority) if !authority.is_empty() => Ok(authority.to_owned()),
            _ => Err(format!("the URL names no cluster, and `fs.defaultFS` is {url:?} in {}", self.origin())),
        }
    }

    fn require(&self, name: &str) -> Result<String, String> {
        self.get(name)?.ok_or_else(|| format!("`{name}` is missing from {}", self.origin()))
    }

    fn get(&self, name: &str) -> Result<Option<String>, String> {
        match self.properties.get(name).map(|value| self.substitute(value)) {
            Some(value) if value.contains("${") => Err(format!(
                "`{name}` is {value:?} in {}, and that refers to no property or environment variable",
                self.origin()
            )),
            value => Ok(value),
        }
    }

    /// Fills in `${property}`, `${env.NAME}` and `${env.NAME:-default}`, innermost first, up to the first unknown one.
    fn substitute(&self, value: &str) -> String {
        let mut value = value.to_owned();
        for _ in 0..MAX_SUBSTITUTIONS {
            let Some(end) = value.find('}') else { break };
            let Some(start) = value[..end].rfind("${") else { break };
            let Some(replacement) = self.lookup(&value[start + 2..end]) else { break };
            value.replace_range(start..=end, &replacement);
        }
        value
    }

    fn lookup(&self, reference: &str) -> Option<String> {
        let Some(variable) = reference.strip_prefix("env.") else { return self.properties.get(reference).cloned() };
        match variable.split_once(":-") {
            Some((name, default)) => env::var(name).ok().filter(|value| !value.is_empty()).or(Some(default.to_owned())),
            None => env::var(variable).ok(),
        }
    }

    fn read_file(&mut self, file: &Path, depth: usize) -> Result<(), String> {
        let failed = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", file.display());
        if depth > MAX_INCLUDE_DEPTH {
            return Err(failed(&format!("includes nest more than {MAX_INCLUDE_DEPTH} deep")));
        }
        let text = std::fs::read_to_string(file).map_err(|cause| failed(&cause))?;
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(&text, options).map_err(|cause| failed(&cause))?;
        self.read_children(document.root(), file, depth)
    }

    fn read_children(&mut self, parent: Node, file: &Path, depth: usize) -> Result<(), String> {
        for node in parent.children() {
            if node.has_tag_name((XINCLUDE, "include")) {
                let href = node.attribute("href").unwrap_or_default();
                let included = file.with_file_name(href.strip_prefix("file:").unwrap_or(href));
                match node.children().find(|child| child.has_tag_name((XINCLUDE, "fallback"))) {
                    Some(fallback) if !included.exists() => self.read_children(fallback, file, depth)?,
                    _ => self.read_file(&included, depth + 1)?,
                }
            } else if node.has_tag_name("configuration") {
                self.read_children(node, file, depth)?;
            } else if node.has_tag_name("property") {
                self.read_property(node);
            }
        }
        Ok(())
    }

    fn read_property(&mut self, property: Node) {
        let field = |name: &str| {
            let text: String = match property.children().find(|child| child.has_tag_name(name)) {
                Some(element) => element.children().filter(Node::is_text).filter_map(|text| text.text()).collect(),
                None => property.attribute(name).unwrap_or_default().to_owned(),
            };
            text.trim().to_owned()
        };
        let (name, value) = (field("name"), field("value"));
        if value.is_empty() || self.final_names.contains(&name) {
            return;
        }
        if field("final") == "true" {
            self.final_names.insert(name.clone());
        }
        self.properties.insert(name, value);
    }
}

fn comma_separated(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(files: &[(&str, &str)]) -> Result<HadoopConfig, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, body) in files {
            let text = format!("\u{feff}<configuration xmlns:xi='{XINCLUDE}'>\r\n{body}</configuration>");
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        HadoopConfig::load(Some(folder.path()))
    }

    #[test]
    fn includes_references_finals_and_spaces_are_read_as_hadoop_does() {
        let config = load(&[
            (
                "core-site.xml",
                "<property><name>fs.defaultFS</name><value>hdfs://${ns}/</value><final>true</final></property>
                 <property><name> ns </name><value><!-- ours -->\n  prod\n</value></property>",
            ),
            (
                "hdfs-site.xml",
                "<property name='fs.defaultFS' value='hdfs://overridden'/> <xi:include href='ha.xml'/>
                 <xi:include href='absent.xml'><xi:fallback><property name='port' value='1'/></xi:fallback></xi:include>",
            ),
            (
                "ha.xml",
                "<property name='dfs.ha.namenodes.prod' value='a, b'/>
                 <property name='dfs.namenode.rpc-address.prod.a' value='a:${port}'/>
                 <property name='dfs.namenode.rpc-address.prod.b' value='b:${env.GRAPHFEED_UNSET:-${port}}'/>",
            ),
        ])
        .unwrap();
        let addresses = vec!["a:1".to_owned(), "b:1".to_owned()];
        let expected = NameNodes::Nameservice { name: "prod".to_owned(), addresses, needs_resolving: false };
        assert_eq!(config.namenodes(""), Ok(expected));
        assert_eq!(config.properties()["dfs.namenode.rpc-address.prod.b"], "b:1");
        assert_eq!(config.namenodes("c:2"), Ok(NameNodes::One { address: "c:2".to_owned() }));
    }

    #[test]
    fn mistakes_are_named() {
        for (body, authority, expected) in [
            ("", "prod", "`prod` has no port, as in hdfs://prod:8020/, and is not a nameservice in"),
            ("", "", "`fs.defaultFS` is missing from"),
            ("<property name='fs.defaultFS' value='file:///'/>", "", "`fs.defaultFS` is \"file:///\""),
            ("<property name='fs.defaultFS' value='${fs.defaultFS}'/>", "", "refers to no property"),
            ("<property name='dfs.ha.namenodes.p' value='a'/>", "p", "`dfs.namenode.rpc-address.p.a` is missing"),
            ("<property name='fs.defaultFS' value='hdfs://host'/>", "prod", "`prod` has no port"),
            (
                "<property name='fs.defaultFS' value='hdfs://p'/> <property name='dfs.nameservices' value='o, p'/>",
                "",
                "`dfs.namenode.rpc-address.p` is missing",
            ),
            ("<xi:include href='gone.xml'/>", "p", "gone.xml: No such file"),
            ("<xi:include href='core-site.xml'/>", "p", "includes nest more than 8 deep"),
            ("<property>", "p", "core-site.xml: expected 'property' tag"),
        ] {
            let error = load(&[("core-site.xml", body)]).and_then(|config| config.namenodes(authority)).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        assert!(load(&[]).unwrap_err().starts_with("found neither core-site.xml nor hdfs-site.xml in"));
    }
}
