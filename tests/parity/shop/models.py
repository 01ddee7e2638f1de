import reversion
from django.db import models
from django_tenants.models import DomainMixin, TenantMixin


class Shop(TenantMixin):
    auto_create_schema = False


class Domain(DomainMixin):
    pass


@reversion.register
class Entry(models.Model):
    """Each tenant's schema has this table."""

    what = models.TextField(primary_key=True)

    class Meta:
        managed = False
        db_table = "entries"

    def __str__(self):
        return self.what
