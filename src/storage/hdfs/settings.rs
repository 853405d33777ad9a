//! How to reach HDFS.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct HdfsSettings {
    /// The folder of `core-site.xml` and `hdfs-site.xml`, in place of `$HADOOP_CONF_DIR`.
    pub config_dir: Option<PathBuf>,
    /// Whom to act as, in place of `$HADOOP_PROXY_USER` and `$HADOOP_USER_NAME`.
    /// Under Kerberos this is a proxy user.
    pub user: Option<String>,
    pub principal: Option<String>,
    pub keytab: Option<PathBuf>,
    /// How long one NameNode or DataNode may stay silent before the next is tried.
    pub timeout: Duration,
}

impl Default for HdfsSettings {
    fn default() -> Self {
        Self { config_dir: None, user: None, principal: None, keytab: None, timeout: Duration::from_secs(10) }
    }
}
