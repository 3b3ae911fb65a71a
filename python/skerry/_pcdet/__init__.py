"""What a plain checkout of OpenPCDet lacks: its compiled modules and its version file."""
