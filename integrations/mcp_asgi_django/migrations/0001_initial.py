from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Record",
            fields=[
                ("id", models.CharField(max_length=150, primary_key=True, serialize=False)),
                ("kind", models.CharField(max_length=40)),
                ("owner", models.CharField(max_length=100)),
                ("tag", models.CharField(max_length=100)),
                ("data", models.TextField()),
                ("created_at", models.FloatField()),
                ("expires_at", models.FloatField()),
                ("revision", models.IntegerField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["kind", "owner", "created_at"], name="mcp_asgi_django_by_owner"
                    ),
                    models.Index(
                        fields=["kind", "tag", "created_at"], name="mcp_asgi_django_by_tag"
                    ),
                    models.Index(fields=["expires_at"], name="mcp_asgi_django_by_expiry"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Activity",
            fields=[],
            options={
                "verbose_name_plural": "activity",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("mcp_asgi_django.record",),
        ),
        migrations.CreateModel(
            name="Connection",
            fields=[],
            options={
                "proxy": True,
                "default_permissions": ("view", "delete"),
                "indexes": [],
                "constraints": [],
            },
            bases=("mcp_asgi_django.record",),
        ),
    ]
