"""A certificate authority for one test."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness.session import scratch_dir

PEM = serialization.Encoding.PEM


class Authority:
    """`path` is the file that a client must trust."""

    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string("CN=Test authority")
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)  # Certificates and CRLs.
        self.path = scratch_dir() / "authority.pem"
        self.path.write_bytes(
            self._sign(self._name, self._key, x509.BasicConstraints(True, None), usage)
        )

    def issue(self, host):
        """A file with a key, and its certificate for a host name or an IPv4 address."""
        key, path = ec.generate_private_key(ec.SECP256R1()), scratch_dir() / "server.pem"
        name = x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        subject = x509.Name.from_rfc4514_string("CN=Test server")
        private = key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path.write_bytes(private + self._sign(subject, key, x509.SubjectAlternativeName([name])))
        return path

    def _sign(self, subject, key, *extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)
