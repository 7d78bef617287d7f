"""`memfusion report`: scored runs, compared."""
