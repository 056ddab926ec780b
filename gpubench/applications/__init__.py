"""The bundled applications, one module each."""
