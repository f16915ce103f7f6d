from django.db import models

from provsql_py.integrations.django import (
    EventField,
    Normal,
    RandomVariable,
    RandomVariableArrayField,
    RandomVariableField,
)


class Visit(models.Model):
    variant = models.TextField()
    converted = models.BooleanField(null=True)


class Reading(models.Model):
    datum = models.FloatField(default=3)
    value = RandomVariableField(null=True, blank=True, db_index=True)
    alarm = EventField(null=True, blank=True)
    shares = RandomVariableArrayField(null=True, blank=True)


class Sensor(models.Model):
    bias = RandomVariableField(db_default=Normal(1, 2), unique=True)
    gain = RandomVariableField(default=RandomVariable("1"))
