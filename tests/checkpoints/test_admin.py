import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.test import RequestFactory

from tests.checkpoints.graphs import new_thread, say, thread_of
from threads.checkpoints.models import Checkpoint, SharedItem, Write

admin.autodiscover()  # The server leaves this to its URL table, which nothing here loads.


@pytest.mark.parametrize("model", [Checkpoint, SharedItem, Write])
def test_a_threads_rows_can_be_found_and_read_but_not_changed(model):
    config, pages = new_thread(), admin.site.get_model_admin(model)
    say(config, "x" * 200)
    rows = model.objects.filter(thread_id=thread_of(config))
    request = RequestFactory().get("/", {"q": thread_of(config)})
    request.user = User(pk=0, is_staff=True, is_superuser=True)
    assert pages.changelist_view(request).render().context_data["cl"].result_count == len(rows)
    page = pages.change_view(request, str(rows[0].pk)).render().text
    assert thread_of(config) in page
    assert 'name="_save"' not in page
