use std::ops::Deref;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::process::Folder;
use crate::server::{Mode, Redis};

/// A server whose TCP port speaks only TLS, under an authority of its own. Derefs to [`Redis`].
///
/// Its certificate is good for `127.0.0.1` and `localhost`.
pub struct TlsRedis {
    server: Redis,
    authority: String,
    client: Identity,
}

impl TlsRedis {
    /// Starts a server that needs no client certificate.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server that demands a client certificate.
    pub fn start_with_client_auth() -> Self {
        Self::start_with(&["--tls-auth-clients", "yes"])
    }

    /// Starts a server with more arguments, as [`Redis::start_with`] does.
    pub fn start_with(args: &[&str]) -> Self {
        let mut params = named("testkit authority", &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let server = Identity::issue(named("server", &["127.0.0.1", "localhost"]), &authority);
        let client = Identity::issue(named("client", &[]), &authority);

        let folder = Folder::new();
        folder.write("ca.pem", &authority.pem());
        folder.write("cert.pem", &server.certificate);
        folder.write("key.pem", &server.key);
        let config =
            "tls-ca-cert-file ca.pem\ntls-cert-file cert.pem\ntls-key-file key.pem\ntls-auth-clients no";
        Self { server: Redis::launch(Mode::Tls, folder, config, args), authority: authority.pem(), client }
    }

    /// The root certificate to trust.
    pub fn ca_pem(&self) -> &str {
        &self.authority
    }

    /// A client certificate that the server accepts.
    pub fn client_cert_pem(&self) -> &str {
        &self.client.certificate
    }

    /// That certificate's private key, in PKCS #8.
    pub fn client_key_pem(&self) -> &str {
        &self.client.key
    }
}

impl Deref for TlsRedis {
    type Target = Redis;

    fn deref(&self) -> &Redis {
        &self.server
    }
}

/// A certificate and its key, as PEM.
struct Identity {
    certificate: String,
    key: String,
}

impl Identity {
    fn issue(params: CertificateParams, authority: &CertifiedIssuer<'_, KeyPair>) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.signed_by(&key, authority).unwrap().pem(), key: key.serialize_pem() }
    }
}

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(|&host| host.into()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
