//! TLS 1.3 with raw Ed25519 public keys (RFC 7250) on both sides, and no resumption.
//!
//! A dialler knows whom it calls, and pins that key in the handshake. A listener learns who calls
//! only from the hello, so its handshake proves that the caller holds *some* key, and it compares
//! that key afterwards with [`has_proved`].

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::ring::{cipher_suite, kx_group, sign};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime, alg_id};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::{CertifiedKey, public_key_to_spki};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName,
    ServerConfig, ServerConnection, SignatureScheme,
};

type Verdict<T> = Result<T, rustls::Error>;

/// A host's key pair. It lasts for one membership and never leaves memory.
pub(super) struct Identity {
    /// PKCS #8, for the program that takes over from this one.
    pub secret: Vec<u8>,
    key: Arc<CertifiedKey>,
    provider: Arc<CryptoProvider>,
    server: Arc<ServerConfig>,
}

impl Identity {
    pub fn generate() -> io::Result<Identity> {
        let pair =
            ring::signature::Ed25519KeyPair::generate_pkcs8(&ring::rand::SystemRandom::new())
                .map_err(|_| io::Error::other("the system gave no random bytes for a key"))?;
        Identity::from_secret(pair.as_ref().to_vec())
    }

    pub fn from_secret(secret: Vec<u8>) -> io::Result<Identity> {
        let signer = sign::any_eddsa_type(&secret[..].into()).map_err(io::Error::other)?;
        let public = signer.public_key().expect("Ed25519 keys have a public half").to_vec();
        Identity::from_key(CertifiedKey::new(vec![public.into()], signer), secret)
    }

    /// Shows `public_key` without holding its secret half.
    #[cfg(test)]
    pub fn impostor(public_key: &[u8; 32]) -> io::Result<Identity> {
        let Identity { key, secret, .. } = Identity::generate()?;
        let shown = vec![spki(public_key).to_vec().into()];
        Identity::from_key(CertifiedKey::new(shown, key.key.clone()), secret)
    }

    fn from_key(key: CertifiedKey, secret: Vec<u8>) -> io::Result<Identity> {
        let key = Arc::new(key);
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, which guards old recordings; \
                      links need most to know who speaks now"
        )]
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![kx_group::X25519],
            ..rustls::crypto::ring::default_provider()
        });
        let verifier = AnyKey(provider.signature_verification_algorithms);
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key.clone())));
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(Identity { secret, key, provider, server: Arc::new(server) })
    }

    pub fn public_key(&self) -> [u8; 32] {
        *self.key.cert[0].last_chunk().expect("the encoding ends with the key")
    }

    /// The listener's side of a handshake.
    pub fn answer(&self) -> io::Result<rustls::Connection> {
        Ok(ServerConnection::new(self.server.clone()).map_err(io::Error::other)?.into())
    }

    /// The dialler's side of a handshake that only the holder of `peer_key` can finish.
    pub fn call(&self, peer_key: &[u8; 32]) -> io::Result<rustls::Connection> {
        let algorithms = self.provider.signature_verification_algorithms;
        let mine = AlwaysResolvesClientRawPublicKeys::new(self.key.clone());
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(OneKey(spki(peer_key), algorithms)))
            .with_client_cert_resolver(Arc::new(mine));
        config.resumption = Resumption::disabled();
        // The key is the only name. An address here is neither sent nor checked.
        let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
        Ok(ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?.into())
    }
}

/// Whether the far end has finished a handshake signed with `key`.
pub(super) fn has_proved(tls: &rustls::Connection, key: &[u8; 32]) -> bool {
    !tls.is_handshaking() && matches!(tls.peer_certificates(), Some([it]) if **it == *spki(key))
}

fn spki(key: &[u8; 32]) -> SubjectPublicKeyInfoDer<'static> {
    public_key_to_spki(&alg_id::ED25519, key)
}

fn verify_signature(
    message: &[u8],
    key: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Verdict<HandshakeSignatureValid> {
    if signature.scheme != SignatureScheme::ED25519 {
        return Err(rustls::PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
    }
    let key = SubjectPublicKeyInfoDer::from(key.as_ref());
    rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
}

#[derive(Debug)]
struct OneKey(SubjectPublicKeyInfoDer<'static>, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for OneKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        match **key == *self.0 {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_signature(message, key, signature, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_signature(message, key, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
