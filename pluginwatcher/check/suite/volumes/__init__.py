"""The checks of the stage `serve` for a CSI driver."""
