"""The rules of time, without Beam. The transforms and the in-process jobs both drive these."""
