"""The errors that users see, each with its SQLSTATE, and the one way to say "does not apply"."""


class ProvsqlError(Exception):
    """An error meant for the user: the message names the cause, the hint a way out."""

    sqlstate = "22000"  # data_exception

    def __init__(self, message: str, *, hint: str | None = None, detail: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.detail = detail


class InvalidArgument(ProvsqlError):
    """An argument, a setting or a model that has no meaning."""

    sqlstate = "22023"  # invalid_parameter_value


class MalformedValue(ProvsqlError):
    """Text that is not a value of the type it was given as."""

    sqlstate = "22P02"  # invalid_text_representation


class OutOfRange(ProvsqlError):
    """An answer that exists but does not fit in a double."""

    sqlstate = "22003"  # numeric_value_out_of_range


class DivisionByZero(ProvsqlError):
    """A literal zero as a divisor."""

    sqlstate = "22012"  # division_by_zero


class TypeMismatch(ProvsqlError):
    """A value where SQL needs another kind of thing."""

    sqlstate = "42804"  # datatype_mismatch


class ImpossibleEvidence(ProvsqlError):
    """Evidence of probability zero, as opposed to merely tiny."""


class InferenceFailed(ProvsqlError):
    """No permitted method reached an answer that passes its diagnostics."""


class Unsupported(ProvsqlError):
    """A meaningful request that this extension refuses by name."""

    sqlstate = "0A000"  # feature_not_supported


class LimitExceeded(ProvsqlError):
    """Input past a stated limit."""

    sqlstate = "54000"  # program_limit_exceeded


class ReadOnly(ProvsqlError):
    """Something that has to write, in a transaction that cannot."""

    sqlstate = "25006"  # read_only_sql_transaction


class UnknownObject(ProvsqlError):
    """A token, handle or name that refers to nothing."""

    sqlstate = "42704"  # undefined_object


class WrongState(ProvsqlError):
    """A request that the state of the installation or the database rules out."""

    sqlstate = "55000"  # object_not_in_prerequisite_state


class Declined(Exception):
    """A method does not apply, or failed its diagnostics. The caller tries the next one."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
